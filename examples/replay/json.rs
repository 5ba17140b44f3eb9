//! Reads a file with a JSON object on each line.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde_json::value::RawValue;

use crate::Result;
use crate::args::Args;
use crate::log::{Fields, Input};
use crate::text::{listed, printable, quoted};
use crate::text_lines::TextLines;

/// Values stay text, since a float would round a long number.
type Object<'a> = BTreeMap<String, &'a RawValue>;

pub struct JsonLines {
    lines: TextLines<Input>,
}

impl JsonLines {
    pub fn new(input: Input, args: &Args) -> Self {
        Self {
            lines: TextLines::new(input, args.skip),
        }
    }

    /// Returns `false` at the end of the file.
    pub fn read(&mut self, args: &Args, fields: &mut Fields) -> Result<bool> {
        let Some((line, text)) = self.lines.next_line()? else {
            return Ok(false);
        };
        fields.line = line;
        pick(text, args, fields).map_err(|cause| format!("line {line}: {cause}"))?;
        Ok(true)
    }
}

fn pick(bytes: &[u8], args: &Args, fields: &mut Fields) -> std::result::Result<(), String> {
    let text = str::from_utf8(bytes).map_err(|_| "it is not UTF-8 text: save the file in UTF-8")?;
    let object: Object<'_> = serde_json::from_str(text).map_err(|error| {
        let cause = printable(&error.to_string().replace(" at line 1 ", " at "));
        format!("it is not one JSON object ({cause})")
    })?;
    for name in &args.time {
        let part = scalar(&object, name)?.filter(|part| !part.trim().is_empty());
        let part = part.ok_or_else(|| {
            let names = listed(object.keys().map(String::as_bytes).collect());
            format!(
                "it has no value for {}: its fields are {names}",
                quoted(name)
            )
        })?;
        fields.add_to_time(part.as_bytes());
    }
    if let Some(name) = &args.key {
        fields
            .key
            .extend(scalar(&object, name)?.unwrap_or_default().as_bytes());
    }
    Ok(())
}

/// The text of a field, unless that is missing or null.
fn scalar<'a>(
    object: &Object<'a>,
    name: &str,
) -> std::result::Result<Option<Cow<'a, str>>, String> {
    let Some(value) = find(object, name)
        .map(RawValue::get)
        .filter(|&value| value != "null")
    else {
        return Ok(None);
    };
    let name = quoted(name);
    match value.as_bytes()[0] {
        b'{' | b'[' => Err(format!(
            "{name} holds several values: name a field inside it, as in a.b"
        )),
        b'"' => match serde_json::from_str::<String>(value) {
            Ok(text) => Ok(Some(text.into())),
            Err(_) => Err(format!("{name} is not valid Unicode text")),
        },
        _ => Ok(Some(value.into())),
    }
}

/// A dot in `path` is part of a field's name, or else leads into that field.
fn find<'a>(object: &Object<'a>, path: &str) -> Option<&'a RawValue> {
    object.get(path).copied().or_else(|| {
        path.match_indices('.').find_map(|(dot, _)| {
            let inner = serde_json::from_str(object.get(&path[..dot])?.get()).ok()?;
            find(&inner, &path[dot + 1..])
        })
    })
}
