//! An Arrow value in JSON, spelled as the `arrow-json` crate does. That crate takes three minutes to compile.

use std::io::Write;

use arrow_array::cast::AsArray;
use arrow_array::temporal_conversions::{
    as_date, as_datetime, as_datetime_with_timezone, as_duration, as_time,
};
use arrow_array::timezone::Tz;
use arrow_array::types::*;
use arrow_array::{Array, ArrowPrimitiveType, downcast_integer_array};
use arrow_schema::{DataType, TimeUnit};
use chrono::SecondsFormat;
use serde::Serialize;

/// Appends the value in this row. The error says what cannot be written.
pub(super) fn write(array: &dyn Array, row: usize, out: &mut Vec<u8>) -> Result<(), String> {
    if array.is_null(row) {
        return json(&(), out);
    }
    match array.data_type() {
        DataType::Null => json(&(), out),
        DataType::Boolean => json(&array.as_boolean().value(row), out),
        DataType::Float16 => json(&value::<Float16Type>(array, row).to_f32(), out),
        DataType::Float32 => json(&value::<Float32Type>(array, row), out),
        DataType::Float64 => json(&value::<Float64Type>(array, row), out),
        DataType::Decimal32(..) => decimal::<Decimal32Type>(array, row, out),
        DataType::Decimal64(..) => decimal::<Decimal64Type>(array, row, out),
        DataType::Decimal128(..) => decimal::<Decimal128Type>(array, row, out),
        DataType::Decimal256(..) => decimal::<Decimal256Type>(array, row, out),
        DataType::Utf8 => json(array.as_string::<i32>().value(row), out),
        DataType::LargeUtf8 => json(array.as_string::<i64>().value(row), out),
        DataType::Utf8View => json(array.as_string_view().value(row), out),
        DataType::Binary => hex(array.as_binary::<i32>().value(row), out),
        DataType::LargeBinary => hex(array.as_binary::<i64>().value(row), out),
        DataType::BinaryView => hex(array.as_binary_view().value(row), out),
        DataType::FixedSizeBinary(_) => hex(array.as_fixed_size_binary().value(row), out),
        DataType::List(_) => list(&array.as_list::<i32>().value(row), out),
        DataType::LargeList(_) => list(&array.as_list::<i64>().value(row), out),
        DataType::ListView(_) => list(&array.as_list_view::<i32>().value(row), out),
        DataType::LargeListView(_) => list(&array.as_list_view::<i64>().value(row), out),
        DataType::FixedSizeList(..) => list(&array.as_fixed_size_list().value(row), out),
        DataType::Struct(fields) => joined(*b"{}", fields.len(), out, |at, out| {
            json(fields[at].name(), out)?;
            out.push(b':');
            write(array.as_struct().column(at), row, out)
        }),
        DataType::Map(..) => {
            let entries = array.as_map().value(row);
            joined(*b"{}", entries.len(), out, |at, out| {
                key(entries.column(0), at, out)?;
                out.push(b':');
                write(entries.column(1), at, out)
            })
        }
        DataType::Dictionary(..) => {
            let (keys, values) =
                (array.as_any_dictionary().keys(), array.as_any_dictionary().values());
            write(
                values,
                whole_number(keys, row).ok_or("a dictionary has no whole keys")? as usize,
                out,
            )
        }
        kind if kind.is_temporal() => json(
            &moment(array, row).ok_or_else(|| format!("a value of type {kind} cannot be read"))?,
            out,
        ),
        kind => json(
            &whole_number(array, row).ok_or_else(|| format!("the type {kind} cannot be read"))?,
            out,
        ),
    }
}

fn value<T: ArrowPrimitiveType>(array: &dyn Array, row: usize) -> T::Native {
    array.as_primitive::<T>().value(row)
}

fn whole_number(array: &dyn Array, row: usize) -> Option<i128> {
    downcast_integer_array!(array => Some(array.value(row).into()), _ => None)
}

fn json(value: &(impl Serialize + ?Sized), out: &mut Vec<u8>) -> Result<(), String> {
    serde_json::to_writer(out, value).map_err(|error| error.to_string())
}

fn decimal<T: DecimalType>(array: &dyn Array, row: usize, out: &mut Vec<u8>) -> Result<(), String> {
    out.write_all(array.as_primitive::<T>().value_as_string(row).as_bytes())
        .map_err(|error| error.to_string())
}

fn hex(bytes: &[u8], out: &mut Vec<u8>) -> Result<(), String> {
    let digits = bytes
        .iter()
        .flat_map(|byte| [byte >> 4, byte & 15])
        .map(|digit| b"0123456789abcdef"[usize::from(digit)]);
    out.extend([b'"'].into_iter().chain(digits).chain([b'"']));
    Ok(())
}

fn list(items: &dyn Array, out: &mut Vec<u8>) -> Result<(), String> {
    joined(*b"[]", items.len(), out, |at, out| write(items, at, out))
}

/// A key that is no text goes in quotes.
fn key(keys: &dyn Array, row: usize, out: &mut Vec<u8>) -> Result<(), String> {
    let start = out.len();
    write(keys, row, out)?;
    if out[start] == b'"' {
        return Ok(());
    }
    let spelled = out.split_off(start);
    json(&String::from_utf8_lossy(&spelled), out)
}

fn joined(
    [open, close]: [u8; 2],
    length: usize,
    out: &mut Vec<u8>,
    item: impl Fn(usize, &mut Vec<u8>) -> Result<(), String>,
) -> Result<(), String> {
    out.push(open);
    for at in 0..length {
        out.extend((at > 0).then_some(b','));
        item(at, out)?;
    }
    out.push(close);
    Ok(())
}

/// A date, time or duration in ISO 8601.
fn moment(array: &dyn Array, row: usize) -> Option<String> {
    use TimeUnit::{Microsecond, Millisecond, Nanosecond, Second};
    match array.data_type() {
        DataType::Date32 => {
            Some(as_date::<Date32Type>(value::<Date32Type>(array, row).into())?.to_string())
        }
        DataType::Date64 => timestamp::<Date64Type>(array, row, None),
        DataType::Timestamp(Second, zone) => {
            timestamp::<TimestampSecondType>(array, row, zone.as_deref())
        }
        DataType::Timestamp(Millisecond, zone) => {
            timestamp::<TimestampMillisecondType>(array, row, zone.as_deref())
        }
        DataType::Timestamp(Microsecond, zone) => {
            timestamp::<TimestampMicrosecondType>(array, row, zone.as_deref())
        }
        DataType::Timestamp(Nanosecond, zone) => {
            timestamp::<TimestampNanosecondType>(array, row, zone.as_deref())
        }
        DataType::Time32(Second) => time::<Time32SecondType>(array, row),
        DataType::Time32(_) => time::<Time32MillisecondType>(array, row),
        DataType::Time64(Microsecond) => time::<Time64MicrosecondType>(array, row),
        DataType::Time64(_) => time::<Time64NanosecondType>(array, row),
        DataType::Duration(Second) => duration::<DurationSecondType>(array, row),
        DataType::Duration(Millisecond) => duration::<DurationMillisecondType>(array, row),
        DataType::Duration(Microsecond) => duration::<DurationMicrosecondType>(array, row),
        DataType::Duration(Nanosecond) => duration::<DurationNanosecondType>(array, row),
        _ => None,
    }
}

fn timestamp<T: ArrowPrimitiveType<Native = i64>>(
    array: &dyn Array,
    row: usize,
    zone: Option<&str>,
) -> Option<String> {
    let ticks = value::<T>(array, row);
    Some(match zone {
        Some(zone) => as_datetime_with_timezone::<T>(ticks, zone.parse::<Tz>().ok()?)?
            .to_rfc3339_opts(SecondsFormat::AutoSi, true),
        None => format!("{:?}", as_datetime::<T>(ticks)?),
    })
}

fn time<T: ArrowPrimitiveType<Native: Into<i64>>>(array: &dyn Array, row: usize) -> Option<String> {
    Some(as_time::<T>(value::<T>(array, row).into())?.to_string())
}

fn duration<T: ArrowPrimitiveType<Native = i64>>(array: &dyn Array, row: usize) -> Option<String> {
    Some(as_duration::<T>(value::<T>(array, row))?.to_string())
}
