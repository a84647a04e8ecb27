//! Numbers for call sites and texts, so that each is told to the launcher once.

use std::collections::HashMap;

use tutti_evidence::{Code, Site};
use tutti_os::stack::Callers;

use super::shape::Shape;
use crate::call::Call;

/// A program may make communicators without end. Past this many texts, all are one.
const MOST_TEXTS: usize = 1 << 14;

#[derive(Default)]
pub struct Glossary {
    callers: Callers,
    code: Code,
    /// By the function and the address that it returns to.
    known_sites: HashMap<(usize, usize), (u32, Shape)>,
    sites: Vec<Site>,
    known_texts: HashMap<String, u32>,
    texts: Vec<String>,
    /// How many sites and texts [`Glossary::news`] has given.
    told: (usize, usize),
}

impl Glossary {
    /// The site of the `call` that this thread is in.
    pub fn site(&mut self, call: &'static Call) -> (u32, Shape) {
        let caller = self.callers.find();
        *self.known_sites.entry((std::ptr::from_ref(call).addr(), caller)).or_insert_with(|| {
            let name = call.name.strip_suffix("_c").unwrap_or(call.name);
            self.sites.push(Site { call: name.into(), address: self.code.locate(caller, None) });
            (self.sites.len() as u32 - 1, Shape::of(call))
        })
    }

    pub fn text(&mut self, text: &str) -> u32 {
        let text = if self.texts.len() < MOST_TEXTS || self.known_texts.contains_key(text) {
            text
        } else {
            "(unnamed)"
        };
        self.known_texts.get(text).copied().unwrap_or_else(|| {
            self.known_texts.insert(text.into(), self.texts.len() as u32);
            self.texts.push(text.into());
            self.texts.len() as u32 - 1
        })
    }

    pub fn has_news(&self) -> bool {
        self.told.0 < self.sites.len()
    }

    fn after(&self, (sites, texts): (usize, usize)) -> tutti_evidence::Glossary {
        let modules = if sites < self.sites.len() { self.code.modules() } else { Vec::new() };
        tutti_evidence::Glossary {
            modules,
            sites: self.sites[sites..].into(),
            texts: self.texts[texts..].into(),
        }
    }

    /// What has been added since the last call.
    pub fn news(&mut self) -> tutti_evidence::Glossary {
        let told = std::mem::replace(&mut self.told, (self.sites.len(), self.texts.len()));
        self.after(told)
    }

    pub fn whole(&self) -> tutti_evidence::Glossary {
        self.after((0, 0))
    }
}
