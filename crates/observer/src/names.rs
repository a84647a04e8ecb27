//! Numbers for call sites and texts, so that each is told to the launcher once.

use rustc_hash::FxHashMap;
use tutti_evidence::{Code, NameList, Site};
use tutti_os::stack::Callers;

/// A program may make communicators without end. Past this many texts, all are one.
const MOST_TEXTS: usize = 1 << 14;
/// Past this many sites, their callers no longer tell them apart.
const MOST_SITES: usize = 1 << 14;

#[derive(Default)]
pub struct Names {
    callers: Callers,
    code: Code,
    known_sites: FxHashMap<(&'static str, Vec<usize>), u32>,
    sites: Vec<Site>,
    known_texts: FxHashMap<String, u32>,
    texts: Vec<String>,
    /// How many sites and texts [`Names::news`] has given.
    told: (usize, usize),
}

impl Names {
    /// The site of the `call` that this thread is in.
    pub fn site(&mut self, call: &'static str) -> u32 {
        let Self { callers, code, known_sites, sites, .. } = self;
        callers.identify(call.as_ptr().addr(), &mut |stack| {
            let stack = if sites.len() < MOST_SITES { stack } else { &stack[..stack.len().min(1)] };
            *known_sites.entry((call, stack.into())).or_insert_with(|| {
                let stack = stack.iter().map(|&address| code.locate(address, None)).collect();
                sites.push(Site { call: call.into(), stack });
                sites.len() as u32 - 1
            })
        })
    }

    pub fn text(&mut self, text: &str) -> u32 {
        let is_kept = self.texts.len() < MOST_TEXTS || self.known_texts.contains_key(text);
        let text = if is_kept { text } else { "(unnamed)" };
        self.known_texts.get(text).copied().unwrap_or_else(|| {
            self.known_texts.insert(text.into(), self.texts.len() as u32);
            self.texts.push(text.into());
            self.texts.len() as u32 - 1
        })
    }

    fn after(&self, (sites, texts): (usize, usize)) -> NameList {
        let modules = if sites < self.sites.len() { self.code.modules() } else { Vec::new() };
        NameList { modules, sites: self.sites[sites..].into(), texts: self.texts[texts..].into() }
    }

    /// What has been added since the last call.
    pub fn news(&mut self) -> NameList {
        let told = std::mem::replace(&mut self.told, (self.sites.len(), self.texts.len()));
        self.after(told)
    }

    pub fn whole(&self) -> NameList {
        self.after((0, 0))
    }
}
