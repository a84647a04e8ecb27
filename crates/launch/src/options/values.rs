//! Reading the values of options.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use crate::logic::message::Input;

pub(super) fn text(value: &OsStr) -> Result<&str, String> {
    value.to_str().ok_or_else(|| format!("`{}` is not UTF-8", value.display()))
}

pub(super) fn count(value: &OsStr) -> Result<u32, String> {
    let count = text(value)?.parse().ok().filter(|&count| count > 0);
    count.ok_or_else(|| format!("`{}` is not a whole number above 0", value.display()))
}

/// Seconds, `MM:SS` or `HH:MM:SS`. Zero means no limit.
pub(super) fn duration(value: &OsStr) -> Result<Option<Duration>, String> {
    let add =
        |sum: f64, field: &str| Some(sum * 60.0 + field.parse::<f64>().ok().filter(|field| *field >= 0.0)?);
    let seconds = text(value)?.splitn(3, ':').try_fold(0.0, add);
    match seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()) {
        Some(duration) => Ok(Some(duration).filter(|duration| !duration.is_zero())),
        None => Err(format!("`{}` is not a number of seconds", value.display())),
    }
}

pub(super) fn input(value: &OsStr) -> Result<Input, String> {
    match text(value)? {
        "none" => Ok(Input::Nobody),
        "all" => Ok(Input::All),
        other => other
            .parse()
            .map(|rank| Input::Rank { rank })
            .map_err(|_| format!("`{other}` is not a rank, `all` or `none`")),
    }
}

pub(super) fn variable(name: &OsStr, value: &OsStr) -> Result<(OsString, OsString), String> {
    if name.is_empty() { Err("a variable needs a name".into()) } else { Ok((name.into(), value.into())) }
}

/// The variables that the argument of `-x` means: `NAME=VALUE`, `NAME`, or the start of several names and a `*`.
pub(super) fn variables(argument: &OsStr) -> Result<Vec<(OsString, OsString)>, String> {
    match split_assignment(argument) {
        (name, Some(value)) => Ok(vec![variable(name, value)?]),
        (name, None) => {
            let prefix = name.as_bytes().strip_suffix(b"*");
            let matches =
                |own: &OsStr| prefix.map_or(own == name, |prefix| own.as_bytes().starts_with(prefix));
            Ok(std::env::vars_os().filter(|(own, _)| matches(own)).collect())
        }
    }
}

/// The names of the variables that a list such as `A,B*` means.
pub(super) fn variable_names(list: &OsStr) -> Result<Vec<OsString>, String> {
    let each = tutti_params::text::items(text(list)?).map(|name| variables(name.as_ref()));
    Ok(each.collect::<Result<Vec<_>, _>>()?.into_iter().flatten().map(|(name, _)| name).collect())
}

pub(super) fn flag(value: &str) -> Result<bool, String> {
    match value.trim().to_ascii_lowercase().as_str() {
        "enable" => Ok(true),
        "disable" => Ok(false),
        word => tutti_params::parse_flag(word).ok_or_else(|| format!("`{value}` is not true or false")),
    }
}

/// What stands before the first `=`, and what after, if there is one.
pub(super) fn split_assignment(word: &OsStr) -> (&OsStr, Option<&OsStr>) {
    let mut parts = word.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
    (parts.next().unwrap_or_default(), parts.next())
}

/// The words of a line, which may be in quotes, up to one that begins with `#`.
pub(crate) fn split_words(line: &str) -> Result<Vec<String>, String> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<String>, None);
    for character in line.chars() {
        match (quote, character) {
            (Some(open), _) if character == open => quote = None,
            (None, '\'' | '"') => (quote, word) = (Some(character), Some(word.unwrap_or_default())),
            (None, '#') if word.is_none() => break,
            (None, _) if character.is_whitespace() => words.extend(word.take()),
            _ => word.get_or_insert_default().push(character),
        }
    }
    words.extend(word);
    quote.map_or(Ok(words), |open| Err(format!("a {open} is not closed")))
}
