//! The call sites and texts of all ranks, under numbers that are the same for all.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;

use tutti_evidence::{Address, Module, NameList};

use crate::symbols::{Place, Symbols};
use crate::words::printable;

/// Gives each distinct value a number.
pub(crate) struct Numbering<T> {
    numbers: HashMap<T, u32>,
    pub values: Vec<T>,
}

impl<T> Default for Numbering<T> {
    fn default() -> Self {
        Self { numbers: HashMap::new(), values: Vec::new() }
    }
}

impl<T: Clone + Eq + Hash> Numbering<T> {
    pub fn number(&mut self, value: T) -> u32 {
        *self.numbers.entry(value).or_insert_with_key(|value| {
            self.values.push(value.clone());
            self.values.len() as u32 - 1
        })
    }
}

/// From one rank's numbers to the common ones.
#[derive(Default)]
pub(crate) struct Translation {
    sites: Vec<u32>,
    texts: Vec<u32>,
}

impl Translation {
    pub fn site(&self, own: u32) -> u32 {
        self.sites[own as usize]
    }

    pub fn text(&self, own: u32) -> u32 {
        self.texts[own as usize]
    }
}

#[derive(Default)]
pub(crate) struct NameTable {
    modules: Numbering<Module>,
    /// The call's name, and its stack.
    sites: Numbering<(String, Vec<Address>)>,
    texts: Numbering<String>,
}

/// The places of a stack that are always shown, and their callers. A place with no source line says little, so the
/// first one outside its library is shown too.
fn split_off_callers(places: &[Place]) -> (Vec<&Place>, &[Place]) {
    let Some(first) = places.first() else { return Default::default() };
    match places.iter().position(|place| place.module != first.module).filter(|_| first.line.is_none()) {
        Some(outside) => (vec![first, &places[outside]], &places[outside + 1..]),
        None => (vec![first], &places[1..]),
    }
}

impl NameTable {
    /// Takes in a rank's `names`, and extends its `translation`.
    pub fn learn(&mut self, names: &NameList, translation: &mut Translation) {
        let modules: Vec<_> =
            names.modules.iter().map(|module| self.modules.number(module.clone())).collect();
        for site in &names.sites {
            let common = |address: &Address| Address {
                module: address.module.and_then(|index| modules.get(index as usize)).copied(),
                ..*address
            };
            translation
                .sites
                .push(self.sites.number((site.call.clone(), site.stack.iter().map(common).collect())));
        }
        translation.texts.extend(names.texts.iter().map(|text| self.texts.number(printable(text))));
    }

    pub fn call(&self, site: u32) -> &str {
        &self.sites.values[site as usize].0
    }

    pub fn text(&self, text: u32) -> &str {
        &self.texts.values[text as usize]
    }

    /// Where each of `sites` is, in words, with as many callers as tell it apart from all other sites.
    pub fn places(&self, sites: impl Iterator<Item = u32>) -> HashMap<u32, String> {
        let (modules, wanted) =
            (&self.modules.values[..], HashSet::<_>::from_iter(sites.map(|site| self.call(site))));
        let sites = || (0..).zip(&self.sites.values).filter(|(_, (call, _))| wanted.contains(&**call));
        let symbols =
            Symbols::read(sites().flat_map(|(_, (_, stack))| stack).map(|&address| (modules, address)));
        let stacks: Vec<_> =
            sites().map(|(site, (call, stack))| (site, call, symbols.call(modules, stack).places)).collect();
        let mut groups = HashMap::<_, Vec<_>>::new();
        for (site, call, places) in &stacks {
            let (shown, callers) = split_off_callers(places);
            groups.entry((call, shown)).or_default().push((*site, callers));
        }
        let mut texts = HashMap::new();
        for ((_, shown), sites) in groups {
            let is_common = |depth: &usize| sites.iter().all(|it| it.1.get(*depth) == sites[0].1.get(*depth));
            let parting =
                (0..sites.iter().map(|it| it.1.len()).max().unwrap_or(0)).find(|depth| !is_common(depth));
            for (site, callers) in &sites {
                let places = shown.iter().copied().chain(parting.and_then(|depth| callers.get(depth)));
                let text = places.map(Place::to_string).collect::<Vec<_>>().join(", from ");
                texts.insert(*site, if text.is_empty() { "?".into() } else { text });
            }
        }
        texts
    }

    pub fn sites(&self) -> std::ops::Range<u32> {
        0..self.sites.values.len() as u32
    }
}
