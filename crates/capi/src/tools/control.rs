//! Control variables, which are the settings under the registry's indices, and their enumerations.

use std::ffi::{CStr, c_char};

use tutti_params::{Description, Kind, Source, Spec, Value};

use super::{Answer, NULL, datatype, fresh_handle, item, load, non_null, registry, store, tools};
use crate::abi::Word;
use crate::abi::constants::{Bind, Scope, ToolError, Verbosity};
use crate::arguments::{Address, Ptr, TextOut};
use crate::datatypes::Type;
use crate::handle::Handle;

/// The room that a variable of text is said to need, and so one more than the longest that can be written.
const TEXT_ROOM: usize = 2048;
/// The groups of settings that are read whenever a communicator, file or connection is made. The rest are read once.
const READ_AGAIN: [&str; 3] = ["coll", "io", "dpm"];
/// The enumeration of the setting with index 0. Those of the others follow.
const FIRST_ENUM: Word = 1 << 8;

fn describe(index: i32) -> Answer<Description> {
    let registry = registry()?;
    usize::try_from(index).ok().and_then(|index| registry.describe(index)).ok_or(ToolError::InvalidIndex)
}

fn behind(handle: Word) -> Answer<Description> {
    let index = *tools()?.controls.get(&handle).ok_or(ToolError::InvalidHandle)?;
    describe(index as i32)
}

/// How a setting's value looks in C.
enum Form {
    /// An `int` that is an index into these names.
    Enum(&'static [&'static str]),
    Int,
    Count,
    Size,
    Text,
}

impl Form {
    fn of(spec: &Spec) -> Self {
        match spec.kind {
            Kind::Flag { .. } => Self::Enum(&["false", "true"]),
            Kind::Choice { choices, .. } => Self::Enum(choices),
            Kind::Integer { min, max, .. } if i32::try_from(min).and(i32::try_from(max)).is_ok() => Self::Int,
            Kind::Integer { .. } => Self::Count,
            Kind::Size { .. } => Self::Size,
            Kind::List { .. } | Kind::Text { .. } | Kind::Components(_) => Self::Text,
        }
    }
}

/// `MPI_T_cvar_get_num`.
pub fn t_cvar_get_num() -> Answer<usize> {
    Ok(registry()?.count())
}

/// `MPI_T_cvar_get_index`. Open MPI's names for a setting work too.
pub fn t_cvar_get_index(name: String) -> Answer<usize> {
    registry()?.index_of(&name).ok_or(ToolError::InvalidName)
}

/// `MPI_T_cvar_get_info`.
pub fn t_cvar_get_info(
    cvar_index: i32,
    name: TextOut,
    name_len: Ptr<usize>,
    desc: TextOut,
    desc_len: Ptr<usize>,
) -> Answer<(Verbosity, Handle<Type>, Word, Bind, Scope)> {
    let spec = describe(cvar_index)?.spec;
    name.write_sized(spec.name, name_len)?;
    desc.write_sized(spec.help, desc_len)?;
    let (c_type, enumeration) = match Form::of(spec) {
        Form::Enum(_) => ("MPI_INT", FIRST_ENUM + Word::from(cvar_index)),
        Form::Int => ("MPI_INT", NULL),
        Form::Count => ("MPI_COUNT", NULL),
        Form::Size => ("MPI_UNSIGNED_LONG", NULL),
        Form::Text => ("MPI_CHAR", NULL),
    };
    let scope = if spec.group() == "dpm" { Scope::Local } else { Scope::AllEq };
    Ok((Verbosity::TunerBasic, datatype(c_type)?, enumeration, Bind::NoObject, scope))
}

/// `MPI_T_cvar_handle_alloc`.
pub fn t_cvar_handle_alloc(cvar_index: i32) -> Answer<(Word, usize)> {
    let (Description { spec, value, .. }, handle) = (describe(cvar_index)?, fresh_handle());
    tools()?.controls.insert(handle, cvar_index as usize);
    let is_text = matches!(Form::of(spec), Form::Text);
    Ok((handle, if is_text { TEXT_ROOM.max(value.to_string().len() + 1) } else { 1 }))
}

/// `MPI_T_cvar_handle_free`.
pub fn t_cvar_handle_free(handle: Ptr<Word>) -> Answer {
    tools()?.controls.remove(&handle.get()?).ok_or(ToolError::InvalidHandle)?;
    Ok(handle.set(NULL)?)
}

/// `MPI_T_cvar_read`.
pub fn t_cvar_read(handle: Word, buf: Address) -> Answer {
    let Description { spec, value, .. } = behind(handle)?;
    match (Form::of(spec), value) {
        (Form::Enum(names), value) => {
            let position = names.iter().position(|name| *name == value.to_string());
            store(buf, position.ok_or(ToolError::Invalid)? as i32)
        }
        (Form::Int, Value::Integer(number)) => store(buf, number as i32),
        (_, Value::Integer(number)) => store(buf, number),
        (_, Value::Size(size)) => store(buf, size),
        (_, value) => {
            let text = value.to_string() + "\0";
            // SAFETY: the caller in C promises the room that the handle came with, and no write outgrows that.
            non_null::<u8>(buf).map(|out| unsafe { out.copy_from_nonoverlapping(text.as_ptr(), text.len()) })
        }
    }
}

/// `MPI_T_cvar_write`. A write that could no longer have any effect is refused.
pub fn t_cvar_write(handle: Word, buf: Address) -> Answer {
    let spec = behind(handle)?.spec;
    let text = match Form::of(spec) {
        Form::Enum(names) => item(names, load(buf)?).map_err(|_| ToolError::Invalid)?.to_string(),
        Form::Int => load::<i32>(buf)?.to_string(),
        Form::Count => load::<i64>(buf)?.to_string(),
        Form::Size => load::<usize>(buf)?.to_string(),
        // SAFETY: the caller in C promises a string.
        Form::Text => unsafe { CStr::from_ptr(non_null::<c_char>(buf)?) }.to_string_lossy().into(),
    };
    if text.len() >= TEXT_ROOM {
        return Err(ToolError::Invalid);
    }
    if !READ_AGAIN.contains(&spec.group()) && tutti_runtime::instance().is_some() {
        return Err(ToolError::CvarSetNever);
    }
    registry()?.set(spec.name, &text, Source::Tool).map_err(|_| ToolError::Invalid)
}

fn enumeration(handle: Word) -> Answer<(&'static str, &'static [&'static str])> {
    let registry = registry()?;
    let index = handle.checked_sub(FIRST_ENUM).and_then(|index| usize::try_from(index).ok());
    let spec = index.and_then(|index| registry.describe(index)).ok_or(ToolError::InvalidHandle)?.spec;
    let Form::Enum(names) = Form::of(spec) else { return Err(ToolError::InvalidHandle) };
    Ok((spec.name, names))
}

/// `MPI_T_enum_get_info`.
pub fn t_enum_get_info(enumtype: Word, name: TextOut, name_len: Ptr<usize>) -> Answer<usize> {
    let (own_name, items) = enumeration(enumtype)?;
    name.write_sized(own_name, name_len)?;
    Ok(items.len())
}

/// `MPI_T_enum_get_item`.
pub fn t_enum_get_item(enumtype: Word, index: i32, name: TextOut, name_len: Ptr<usize>) -> Answer<i32> {
    name.write_sized(item(enumeration(enumtype)?.1, index)?, name_len)?;
    Ok(index)
}
