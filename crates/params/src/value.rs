//! Values of settings, and how they are read from text and written back.

use std::fmt;

use crate::{Kind, Selection, text};

const UNITS: [(char, u32); 4] = [('t', 40), ('g', 30), ('m', 20), ('k', 10)];

/// A setting's value. It prints in a form that reads back the same.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    /// On or off.
    Flag(bool),
    /// A whole number.
    Integer(i64),
    /// A number of bytes.
    Size(usize),
    /// One of a setting's choices.
    Choice(&'static str),
    /// Text, or a list with commas.
    Text(String),
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Flag(flag) => flag.fmt(f),
            Self::Integer(number) => number.fmt(f),
            Self::Size(size) => match UNITS.iter().find(|unit| *size != 0 && size.trailing_zeros() >= unit.1)
            {
                Some((unit, shift)) => write!(f, "{}{unit}", size >> shift),
                None => size.fmt(f),
            },
            Self::Choice(choice) => choice.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

impl Kind {
    /// The value when the user says nothing.
    pub fn default_value(&self) -> Value {
        match *self {
            Self::Flag { default } => Value::Flag(default),
            Self::Integer { default, .. } => Value::Integer(default),
            Self::Size { default, .. } => Value::Size(default),
            Self::Choice { default, .. } => Value::Choice(default),
            Self::Text { default } => Value::Text(default.to_owned()),
            Self::List { .. } | Self::Components(_) => Value::Text(String::new()),
        }
    }

    /// What a user may write, as a phrase.
    pub fn allowed(&self) -> String {
        match *self {
            Self::Flag { .. } => "true or false".to_owned(),
            Self::Integer { min: i64::MIN, max: i64::MAX, .. } => "a whole number".to_owned(),
            Self::Integer { min, max: i64::MAX, .. } => format!("a whole number from {min} up"),
            Self::Integer { min, max, .. } => format!("a whole number from {min} to {max}"),
            Self::Size { min: 0, max: usize::MAX, .. } => "a size, such as 4096 or 64k".to_owned(),
            Self::Size { min, max: usize::MAX, .. } => format!("a size from {} up", Value::Size(min)),
            Self::Size { min, max, .. } => {
                format!("a size from {} to {}", Value::Size(min), Value::Size(max))
            }
            Self::Choice { choices, .. } => format!("one of {}", choices.join(", ")),
            Self::List { choices } => format!("a list of any of {}", choices.join(", ")),
            Self::Text { .. } => "any text".to_owned(),
            Self::Components(components) => {
                let names: Vec<_> = components.iter().map(|component| component.name).collect();
                format!("a list of any of {}, or ^ and a list of those to leave out", names.join(", "))
            }
        }
    }

    /// Reads `text` as a value of the setting `name`. The error says what is wrong and what is allowed.
    pub(crate) fn parse(&self, name: &str, text: &str) -> Result<Value, String> {
        let word = text.trim();
        let find = |choices: &[&'static str], word: &str| {
            choices.iter().copied().find(|choice| choice.eq_ignore_ascii_case(word))
        };
        let value = match *self {
            Self::Text { .. } => Some(Value::Text(text.to_owned())),
            _ if word.is_empty() => Some(self.default_value()),
            Self::Flag { .. } => parse_flag(word).map(Value::Flag),
            Self::Integer { min, max, .. } => parse_number(word, min..=max).map(Value::Integer),
            Self::Size { min, max, .. } => parse_number(word, min..=max).map(Value::Size),
            Self::Choice { choices, .. } => find(choices, word).map(Value::Choice),
            Self::List { choices } => {
                let items: Option<Vec<_>> = text::items(word).map(|item| find(choices, item)).collect();
                items.map(|items| Value::Text(items.join(",")))
            }
            Self::Components(components) => {
                Selection::parse(name, components, word)
                    .map_err(|problem| format!("{problem}; expected {}", self.allowed()))?;
                Some(Value::Text(word.to_owned()))
            }
        };
        value.ok_or_else(|| format!("expected {}", self.allowed()))
    }
}

/// Reads `true`, `off`, `1` and their kin.
pub fn parse_flag(word: &str) -> Option<bool> {
    match word.to_ascii_lowercase().as_str() {
        "true" | "t" | "yes" | "y" | "on" | "enabled" => Some(true),
        "false" | "f" | "no" | "n" | "off" | "disabled" => Some(false),
        number => number.parse::<i64>().ok().map(|number| number != 0),
    }
}

/// Reads `4096`, `0x1000`, `4k`, `4 KB` or `4KiB`.
fn parse_number<T: TryFrom<i128> + PartialOrd>(word: &str, range: std::ops::RangeInclusive<T>) -> Option<T> {
    let word = word.to_ascii_lowercase();
    let number = if let Some(digits) = word.strip_prefix("0x") {
        i128::from_str_radix(digits, 16).ok()?
    } else {
        let word = word.strip_suffix("ib").or_else(|| word.strip_suffix('b')).unwrap_or(&word);
        let scaled = UNITS.iter().find_map(|&(unit, shift)| Some((word.strip_suffix(unit)?, shift)));
        let (digits, shift) = scaled.unwrap_or((word, 0));
        digits.trim_end().parse::<i128>().ok()?.checked_mul(1 << shift)?
    };
    T::try_from(number).ok().filter(|number| range.contains(number))
}
