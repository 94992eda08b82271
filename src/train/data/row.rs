//! One record or message, as keys with values.

use serde_json::{Map, Value};

/// Keys match in any letter case. A null counts as absent, since that is how tables export a missing value.
pub(super) struct Row {
    entries: Vec<(String, Value)>,
    /// The keys that were taken, as the row spelt them.
    taken: Vec<String>,
}

impl Row {
    pub fn new(entries: impl IntoIterator<Item = (String, Value)>) -> Self {
        Self {
            entries: entries.into_iter().filter(|(_, value)| !value.is_null()).collect(),
            taken: Vec::new(),
        }
    }

    /// `expected` says what the object should hold.
    pub fn of(value: Value, expected: &str) -> Result<Self, String> {
        match value {
            Value::Object(entries) => Ok(Self::new(entries)),
            _ => Err(format!("expected an object with {expected}")),
        }
    }

    fn position(&self, key: &str) -> Option<usize> {
        let find = |same: &dyn Fn(&str) -> bool| self.entries.iter().position(|(name, _)| same(name));
        find(&|name| name == key).or_else(|| find(&|name| same_key(name, key)))
    }

    pub fn has(&self, key: &str) -> bool {
        self.position(key).is_some()
    }

    /// The first of `keys` that it has.
    pub fn find<'a>(&self, keys: &[&'a str]) -> Option<&'a str> {
        keys.iter().copied().find(|key| self.has(key))
    }

    pub fn get(&self, key: &str) -> Option<&Value> {
        self.position(key).map(|at| &self.entries[at].1)
    }

    pub fn take(&mut self, key: &str) -> Option<Value> {
        let (name, value) = self.entries.remove(self.position(key)?);
        self.taken.push(name);
        Some(value)
    }

    /// The value of the first of `keys` that is neither an empty string nor an empty list, and that key.
    pub fn take_any<'a>(&mut self, keys: &[&'a str]) -> Option<(&'a str, Value)> {
        let is_empty =
            |value: &Value| value == "" || value == "[]" || value.as_array().is_some_and(Vec::is_empty);
        keys.iter().find_map(|&key| Some((key, self.take(key).filter(|value| !is_empty(value))?)))
    }

    /// The keys that are left.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.entries.iter().map(|(name, _)| name.as_str())
    }

    pub fn into_taken(self) -> Vec<String> {
        self.taken
    }

    pub fn into_map(self) -> Map<String, Value> {
        self.entries.into_iter().collect()
    }
}

pub(super) fn same_key(a: &str, b: &str) -> bool {
    let a = a.trim();
    let b = b.trim();
    if a.is_ascii() && b.is_ascii() {
        a.eq_ignore_ascii_case(b)
    } else {
        a.to_lowercase() == b.to_lowercase()
    }
}

/// A list or an object, which a table holds as a string of JSON.
pub(super) fn nested(key: &str, value: Value) -> Result<Value, String> {
    match value {
        Value::String(json) => serde_json::from_str(&json)
            .map_err(|error| format!("\"{key}\" is not an array or valid JSON: {error}")),
        other => Ok(other),
    }
}

pub(super) fn list(key: &str, value: Value) -> Result<Vec<Value>, String> {
    match nested(key, value)? {
        Value::Array(items) => Ok(items),
        _ => Err(format!("\"{key}\" is not an array")),
    }
}

/// A yes or a no, as JSON or a table's cell has it.
pub(super) fn yes_or_no(value: &Value) -> Option<bool> {
    let number = match value {
        Value::Bool(flag) => return Some(*flag),
        Value::String(text) => match text.trim().to_ascii_lowercase().parse() {
            Ok(flag) => return Some(flag),
            Err(_) => text.trim().parse().ok(),
        },
        other => other.as_f64(),
    };
    number.filter(|&number| number == 0.0 || number == 1.0).map(|number| number == 1.0)
}

/// Whether a record or a turn is to be learnt, by the keys with which trainers say so.
pub(super) fn is_wanted(row: &mut Row) -> Result<bool, String> {
    const WANTING: [&str; 7] =
        ["weight", "loss_weight", "loss_mask", "train", "training", "trainable", "kto_tag"];
    let mut wanted = true;
    for key in WANTING.into_iter().chain(["masked"]) {
        let Some(value) = row.take(key) else { continue };
        let Some(flag) = yes_or_no(&value) else {
            return Err(format!(
                "\"{key}\" is neither 0 nor 1; other weights, and masks by token, are not supported"
            ));
        };
        wanted &= flag != (key == "masked");
    }
    Ok(wanted)
}
