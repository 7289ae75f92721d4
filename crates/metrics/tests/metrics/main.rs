mod catalogue;
mod published;
mod support;
