mod answers;
mod catalogue;
mod generated;
mod properties;
mod published;
mod rules;
mod structured;
mod support;
