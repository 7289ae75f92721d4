//! Parquet, which is written again with the schema that it has.

use std::error::Error;
use std::io::Write;
use std::str::FromStr;
use std::sync::Arc;

use arrow_array::types::{
    ArrowDictionaryKeyType, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type, Int64Type,
    UInt8Type, UInt16Type, UInt32Type, UInt64Type,
};
use arrow_array::{
    ArrayRef, ArrowPrimitiveType, BooleanArray, DictionaryArray, GenericListArray,
    LargeStringArray, OffsetSizeTrait, PrimitiveArray, RecordBatch, StringArray, StringViewArray,
    StructArray, new_null_array,
};
use arrow_buffer::{ArrowNativeType, NullBuffer, OffsetBuffer};
use arrow_schema::{DataType, Field, FieldRef};
use evalpipe_core::Cell;
use evalpipe_ingest::{Columns, ParquetSink, parse_json_rows};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use serde_json::Value as Json;

use super::Growth;
use crate::case::text;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// The smallest keys of a dictionary count to 127.
const ROWS_A_BATCH: usize = 100;

pub(super) fn with(bytes: &[u8], growth: &Growth) -> Result<Vec<u8>> {
    if bytes.is_empty() {
        return new_file(growth);
    }
    let mut file = tempfile::tempfile_in(growth.scratch)?;
    file.write_all(bytes)?;
    let reader = ParquetRecordBatchReaderBuilder::try_new(file)?;
    let schema = reader.schema().clone();
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let mut writer = ArrowWriter::try_new(Vec::new(), schema.clone(), Some(properties))?;
    for batch in reader.build()? {
        writer.write(&batch?)?;
    }
    for records in growth.records.chunks(ROWS_A_BATCH) {
        let column = |field: &FieldRef| {
            let values = Vec::from_iter(
                records.iter().map(|record| record.get(field.name()).cloned().unwrap_or_default()),
            );
            array(field, &values).map_err(|cause| {
                format!("the column `{}` cannot take the new rows: {cause}", field.name()).into()
            })
        };
        writer.write(&RecordBatch::try_new(
            schema.clone(),
            schema.fields().iter().map(column).collect::<Result<_>>()?,
        )?)?;
    }
    Ok(writer.into_inner()?)
}

fn new_file(growth: &Growth) -> Result<Vec<u8>> {
    let lines =
        Vec::from_iter(growth.records.iter().map(|record| Json::from(record.clone()).to_string()));
    let batch = parse_json_rows(lines.iter().map(String::as_str))?;
    let file = tempfile::NamedTempFile::new_in(growth.scratch)?;
    let (mut sink, group) = ParquetSink::create(file.path(), Columns::of(&batch))?;
    sink.append(group.encode(&batch)?)?;
    sink.finish()?;
    Ok(std::fs::read(file.path())?)
}

fn array(field: &Field, values: &[Json]) -> Result<ArrayRef> {
    let spell =
        if field.extension_type_name() == Some("arrow.json") { Json::to_string } else { text };
    let texts = values.iter().map(|value| (!value.is_null()).then(|| spell(value)));
    Ok(match field.data_type() {
        kind if values.iter().all(Json::is_null) => new_null_array(kind, values.len()),
        DataType::Utf8 => Arc::new(texts.collect::<StringArray>()),
        DataType::LargeUtf8 => Arc::new(texts.collect::<LargeStringArray>()),
        DataType::Utf8View => Arc::new(texts.collect::<StringViewArray>()),
        DataType::Boolean => Arc::new(BooleanArray::from(parsed::<bool>(values)?)),
        DataType::Int8 => numbers::<Int8Type>(values)?,
        DataType::Int16 => numbers::<Int16Type>(values)?,
        DataType::Int32 => numbers::<Int32Type>(values)?,
        DataType::Int64 => numbers::<Int64Type>(values)?,
        DataType::UInt8 => numbers::<UInt8Type>(values)?,
        DataType::UInt16 => numbers::<UInt16Type>(values)?,
        DataType::UInt32 => numbers::<UInt32Type>(values)?,
        DataType::UInt64 => numbers::<UInt64Type>(values)?,
        DataType::Float32 => numbers::<Float32Type>(values)?,
        DataType::Float64 => numbers::<Float64Type>(values)?,
        DataType::List(item) => lists::<i32>(item, values)?,
        DataType::LargeList(item) => lists::<i64>(item, values)?,
        DataType::Dictionary(key, kind) => match **key {
            DataType::Int8 => dictionary::<Int8Type>(kind, values)?,
            DataType::Int16 => dictionary::<Int16Type>(kind, values)?,
            DataType::UInt32 => dictionary::<UInt32Type>(kind, values)?,
            _ => dictionary::<Int32Type>(kind, values)?,
        },
        DataType::Struct(fields) => {
            let objects = Vec::from_iter(values.iter().map(structure));
            if let Some(other) = objects.iter().find(|value| !value.is_object() && !value.is_null())
            {
                return Err(unfit(other));
            }
            let child = |field: &FieldRef| {
                array(
                    field,
                    &Vec::from_iter(objects.iter().map(|object| object[field.name()].clone())),
                )
            };
            Arc::new(StructArray::try_new(
                fields.clone(),
                fields.iter().map(child).collect::<Result<_>>()?,
                nulls(values),
            )?)
        }
        kind if kind.is_temporal() => {
            tracing::warn!(
                "the new rows have no `{}`, since dates are not written to Parquet",
                field.name()
            );
            new_null_array(kind, values.len())
        }
        kind => return Err(format!("its type is {kind}. Save it as text").into()),
    })
}

fn parsed<T: FromStr>(values: &[Json]) -> Result<Vec<Option<T>>> {
    let parse = |value: &Json| match value {
        Json::Null => Ok(None),
        _ => text(value).trim().to_lowercase().parse().map(Some).map_err(|_| unfit(value)),
    };
    values.iter().map(parse).collect()
}

fn numbers<T: ArrowPrimitiveType<Native: FromStr>>(values: &[Json]) -> Result<ArrayRef> {
    Ok(Arc::new(parsed::<T::Native>(values)?.into_iter().collect::<PrimitiveArray<T>>()))
}

/// A lone value is a list of one.
fn lists<O: OffsetSizeTrait>(item: &FieldRef, values: &[Json]) -> Result<ArrayRef> {
    let items = |value: &Json| match structure(value) {
        Json::Array(items) => items,
        Json::Null => Vec::new(),
        _ => vec![value.clone()],
    };
    let lists = Vec::from_iter(values.iter().map(items));
    let offsets = OffsetBuffer::<O>::from_lengths(lists.iter().map(Vec::len));
    Ok(Arc::new(GenericListArray::try_new(
        item.clone(),
        offsets,
        array(item, &lists.concat())?,
        nulls(values),
    )?))
}

fn dictionary<K: ArrowDictionaryKeyType>(kind: &DataType, values: &[Json]) -> Result<ArrayRef> {
    let key = |(at, value): (usize, &Json)| K::Native::from_usize(at).filter(|_| !value.is_null());
    let keys: PrimitiveArray<K> = values.iter().enumerate().map(key).collect();
    Ok(Arc::new(DictionaryArray::try_new(
        keys,
        array(&Field::new("", kind.clone(), true), values)?,
    )?))
}

/// The value, or the list or object that its text spells.
fn structure(value: &Json) -> Json {
    value.as_str().and_then(|text| Cell::from(text).structure()).unwrap_or_else(|| value.clone())
}

fn nulls(values: &[Json]) -> Option<NullBuffer> {
    Some(values.iter().map(|value| !value.is_null()).collect())
}

fn unfit(value: &Json) -> Box<dyn Error> {
    format!("`{}` is of another type", evalpipe_core::excerpt(&text(value), 40)).into()
}
