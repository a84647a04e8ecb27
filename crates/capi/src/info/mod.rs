//! Info objects.

mod memory_kinds;

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::sync::Mutex;

use tutti_engine::{Result, error};
use tutti_os::sync::lock;

use crate::abi::constants::{MAX_INFO_KEY, MAX_INFO_VAL};
use crate::abi::{Abi, Word};
use crate::arguments::{Arg, Decode, Encode, Ptr, TextOut};
use crate::handle::{Handle, object};
pub(crate) use memory_kinds::{MEMORY_KINDS, configure_gpus, memory_kinds};

/// Keys and values, in the order in which the keys were first set.
///
/// As a parameter it is a copy of an info object, empty for `MPI_INFO_NULL`. As a result it is a new one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Hints {
    pairs: Vec<(String, String)>,
    /// The index of each key. It is no hash table, which valgrind reports as possibly lost if it is never freed.
    places: BTreeMap<String, usize>,
}

impl Hints {
    /// The value of `key`.
    pub fn get(&self, key: &str) -> Option<&str> {
        Some(&self.pairs[*self.places.get(key)?].1)
    }

    /// Adds or replaces a value.
    pub fn set(&mut self, key: &str, value: impl ToString) {
        let place = *self.places.entry(key.into()).or_insert(self.pairs.len());
        match self.pairs.get_mut(place) {
            Some((_, own)) => *own = value.to_string(),
            None => self.pairs.push((key.into(), value.to_string())),
        }
    }

    /// Removes a key. Keeping the order takes time in proportion to the keys, so of very many the last one moves.
    fn remove(&mut self, key: &str) {
        const MOST_SHIFTED: usize = 256;
        let Some(place) = self.places.remove(key) else { return };
        if self.pairs.len() <= MOST_SHIFTED {
            self.pairs.remove(place);
            self.places.values_mut().filter(|later| **later > place).for_each(|later| *later -= 1);
        } else {
            self.pairs.swap_remove(place);
            self.places.extend(self.pairs.get(place).map(|(moved, _)| (moved.clone(), place)));
        }
    }

    /// Every key with its value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.pairs.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }
}

impl<K: AsRef<str>, V: ToString> FromIterator<(K, V)> for Hints {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let mut hints = Self::default();
        pairs.into_iter().for_each(|(key, value)| hints.set(key.as_ref(), value));
        hints
    }
}

impl Decode for Hints {
    type Kind = Info;

    fn decode(arg: Arg) -> Result<Self> {
        Ok(Option::<Handle<Info>>::decode(arg)?.map(|info| lock(&info.0).clone()).unwrap_or_default())
    }
}

impl Encode for Hints {
    type Kind = Info;

    fn encode(self, abi: Abi) -> Word {
        Handle::new(Info::from(self)).encode(abi)
    }
}

/// What an `MPI_Info` names.
pub struct Info(Mutex<Hints>);

object!(Info, Info, Info::environment);

impl From<Hints> for Info {
    fn from(hints: Hints) -> Self {
        Self(Mutex::new(hints))
    }
}

impl Info {
    fn environment(_: &str) -> Result<Self> {
        Ok(describe(std::env::args_os().map(|arg| arg.to_string_lossy().into())).into())
    }

    pub(crate) fn set(&self, key: &str, value: impl ToString) {
        lock(&self.0).set(key, value);
    }

    fn value(&self, key: &str) -> Result<Option<String>> {
        Ok(lock(&self.0).get(valid_key(key)?).map(String::from))
    }
}

/// What a program that was started with `arguments` can know of itself, whether or not MPI is running.
fn describe(mut arguments: impl Iterator<Item = String>) -> Hints {
    let mut hints: Hints = arguments.next().map(|command| ("command", command)).into_iter().collect();
    let rest = arguments.collect::<Vec<_>>().join(" ");
    if !rest.is_empty() {
        hints.set("argv", rest);
    }
    hints.set("host", tutti_os::host::name());
    hints.set("arch", std::env::consts::ARCH);
    if let Ok(folder) = std::env::current_dir() {
        hints.set("wdir", folder.display());
    }
    for (key, value) in [(MEMORY_KINDS, &*memory_kinds(None)), tutti_runtime::initial_errhandler()] {
        hints.set(key, value);
    }
    hints
}

/// The longest key. MPICH's constant leaves out the terminator, and the others include it.
fn longest_key() -> usize {
    MAX_INFO_KEY.get() as usize - usize::from(Abi::current() != Abi::Mpich)
}

fn valid_key(key: &str) -> Result<&str> {
    match key.len() {
        0 => Err(error!(InfoKey, "key is empty")),
        len if len > longest_key() => {
            Err(error!(InfoKey, "key `{key}` is longer than MPI_MAX_INFO_KEY allows"))
        }
        _ => Ok(key),
    }
}

/// `MPI_Info_create`.
pub fn info_create() -> Result<Hints> {
    Ok(Hints::default())
}

/// `MPI_Info_create_env`.
pub fn info_create_env(argc: usize, argv: Ptr<String>) -> Result<Hints> {
    if argc == 0 || argv.is_null() {
        return Ok(lock(&Info::environment("")?.0).clone());
    }
    Ok(describe(argv.read(argc)?.into_iter()))
}

/// `MPI_Info_dup`.
pub fn info_dup(info: &Info) -> Result<Hints> {
    Ok(lock(&info.0).clone())
}

/// `MPI_Info_free`.
pub fn info_free(info: Ptr<Handle<Info>>) -> Result<()> {
    info.get_freeable()?;
    info.free()
}

/// `MPI_Info_set`.
pub fn info_set(info: &Info, key: String, value: &CStr) -> Result<()> {
    let (len, limit) = (value.count_bytes(), MAX_INFO_VAL.get() as usize);
    if len > limit {
        return Err(error!(
            InfoValue,
            "the value of `{key}` has {len} characters, and MPI_MAX_INFO_VAL is {limit}"
        ));
    }
    info.set(valid_key(&key)?, value.to_string_lossy());
    Ok(())
}

/// `MPI_Info_delete`.
pub fn info_delete(info: &Info, key: String) -> Result<()> {
    info.value(&key)?.ok_or_else(|| error!(InfoNokey, "info has no key `{key}`"))?;
    lock(&info.0).remove(&key);
    Ok(())
}

/// `MPI_Info_get`.
pub fn info_get(info: &Info, key: String, valuelen: usize, value: TextOut) -> Result<bool> {
    Ok(info.value(&key)?.map(|text| value.write(text, valuelen + 1)).transpose()?.is_some())
}

/// `MPI_Info_get_string`.
pub fn info_get_string(info: &Info, key: String, buflen: Ptr<usize>, value: TextOut) -> Result<bool> {
    let room = buflen.get()?;
    let Some(text) = info.value(&key)? else { return Ok(false) };
    value.write(&text, room)?;
    buflen.set(text.len() + 1)?;
    Ok(true)
}

/// `MPI_Info_get_valuelen`.
pub fn info_get_valuelen(info: &Info, key: String, valuelen: Ptr<usize>) -> Result<bool> {
    Ok(info.value(&key)?.map(|text| valuelen.set(text.len())).transpose()?.is_some())
}

/// `MPI_Info_get_nkeys`.
pub fn info_get_nkeys(info: &Info) -> Result<usize> {
    Ok(lock(&info.0).pairs.len())
}

/// `MPI_Info_get_nthkey`.
pub fn info_get_nthkey(info: &Info, n: usize, key: TextOut) -> Result<()> {
    let hints = lock(&info.0);
    let (text, _) =
        hints.pairs.get(n).ok_or_else(|| error!(Arg, "n is {n}, but info has {} keys", hints.pairs.len()))?;
    key.write(text, longest_key() + 1).map(drop)
}
