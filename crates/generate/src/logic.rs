//! Finds the Rust functions behind the entry points, and reads their parameter lists.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use syn::ext::IdentExt;
use syn::{FnArg, GenericParam, Item, Pat, PatType, Safety, Signature, Type, Visibility};

/// A `pub fn` at the top level of a chapter's file.
pub struct Logic {
    /// Its path from the root of the crate.
    pub path: String,
    /// Its parameters, or why no entry point can call it. That is an error only if the table refers to it.
    pub inputs: Result<Vec<Input>>,
}

/// A parameter of the logic.
pub struct Input {
    /// Its name, without a leading underscore.
    pub name: String,
    /// The name of its type, without a path or arguments. A reference or a tuple has none.
    pub type_name: Option<String>,
}

/// The functions in the folder `chapter` of `sources`, by name.
pub fn scan(sources: &Path, chapter: &str) -> Result<BTreeMap<String, Logic>> {
    let folder = sources.join(chapter);
    let mut found = BTreeMap::new();
    for entry in fs::read_dir(&folder).with_context(|| format!("cannot read {}", folder.display()))? {
        let file = entry?.path();
        let module = match file.file_name().and_then(|name| name.to_str()?.strip_suffix(".rs")) {
            Some("mod") => chapter.to_owned(),
            Some(stem) => format!("{chapter}::{stem}"),
            None => continue,
        };
        let source = fs::read_to_string(&file).with_context(|| format!("cannot read {}", file.display()))?;
        read(&source, &module, &mut found)?;
    }
    Ok(found)
}

/// Adds the functions in the `source` of `module` to `found`.
pub fn read(source: &str, module: &str, found: &mut BTreeMap<String, Logic>) -> Result<()> {
    let file = syn::parse_file(source).with_context(|| format!("cannot parse crate::{module}"))?;
    for item in file.items {
        if let Item::Fn(function) = item
            && matches!(function.vis, Visibility::Public(_))
        {
            let name = &function.sig.ident;
            let logic = Logic { path: format!("crate::{module}::{name}"), inputs: inputs(&function.sig) };
            if let Some(other) = found.insert(name.unraw().to_string(), logic) {
                bail!("crate::{module}::{name} has the same name as {}", other.path);
            }
        }
    }
    Ok(())
}

fn inputs(signature: &Signature) -> Result<Vec<Input>> {
    ensure!(signature.asyncness.is_none(), "logic cannot be `async`");
    ensure!(!matches!(signature.safety, Safety::Unsafe(_)), "logic cannot be `unsafe`");
    let is_lifetime = |parameter| matches!(parameter, &GenericParam::Lifetime(_));
    ensure!(signature.generics.params.iter().all(is_lifetime), "logic cannot be generic");
    (1..).zip(&signature.inputs).map(|(number, parameter)| input(number, parameter)).collect()
}

fn input(number: usize, parameter: &FnArg) -> Result<Input> {
    if let FnArg::Typed(PatType { pat, ty, .. }) = parameter
        && let Pat::Ident(binding) = &**pat
    {
        let name = binding.ident.unraw().to_string().trim_start_matches('_').to_owned();
        let type_name = match &**ty {
            Type::Path(it) => it.path.segments.last().map(|last| last.ident.to_string()),
            Type::ImplTrait(_) => bail!("`{name}` has an `impl` type"),
            _ => None,
        };
        return Ok(Input { name, type_name });
    }
    bail!("parameter {number} is not a plain name")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_module_that_does_not_parse_is_named() {
        let error = read("pub fn send(", "messages::sends", &mut BTreeMap::new()).unwrap_err();
        assert_eq!(error.to_string(), "cannot parse crate::messages::sends");
    }

    #[test]
    fn two_functions_of_one_name_are_refused() {
        let mut found = BTreeMap::new();
        read("pub fn send() {}", "messages", &mut found).unwrap();
        let error = read("pub fn send() {}", "messages::sends", &mut found).unwrap_err();
        assert_eq!(
            error.to_string(),
            "crate::messages::sends::send has the same name as crate::messages::send"
        );
    }
}
