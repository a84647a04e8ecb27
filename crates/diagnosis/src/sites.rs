//! The call sites and texts of all ranks, under numbers that are the same for all.

use std::collections::HashMap;
use std::hash::Hash;

use tutti_evidence::{Address, Glossary, Module};

use crate::symbols::Symbols;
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
    /// The call's name, and its module and offset.
    sites: Numbering<(String, Option<u32>, u64)>,
    texts: Numbering<String>,
}

impl NameTable {
    /// Takes in a rank's `glossary`, and extends its `translation`.
    pub fn learn(&mut self, glossary: &Glossary, translation: &mut Translation) {
        let modules: Vec<_> =
            glossary.modules.iter().map(|module| self.modules.number(module.clone())).collect();
        for site in &glossary.sites {
            let module = site.address.module.and_then(|index| modules.get(index as usize)).copied();
            translation.sites.push(self.sites.number((site.call.clone(), module, site.address.offset)));
        }
        translation.texts.extend(glossary.texts.iter().map(|text| self.texts.number(printable(text))));
    }

    pub fn call(&self, site: u32) -> &str {
        &self.sites.values[site as usize].0
    }

    pub fn text(&self, text: u32) -> &str {
        &self.texts.values[text as usize]
    }

    /// Where each of `sites` is, in words.
    pub fn places(&self, sites: impl Iterator<Item = u32> + Clone) -> HashMap<u32, String> {
        let modules = &self.modules.values[..];
        let address = |site: u32| {
            let (_, module, offset) = self.sites.values[site as usize];
            Address { module, offset, function: 0 }
        };
        let symbols = Symbols::read(sites.clone().map(|site| (modules, address(site))));
        sites.map(|site| (site, symbols.places(modules, address(site))[0].to_string())).collect()
    }

    pub fn sites(&self) -> std::ops::Range<u32> {
        0..self.sites.values.len() as u32
    }
}
