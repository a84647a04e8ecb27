//! The derive and the test attribute of `tutti-mpi`, which exports and describes both.
//!
//! This crate is no stable interface. Programs use `tutti-mpi`.

mod data;
mod ranks;

use proc_macro::TokenStream;

/// Implements `Data` for a struct whose fields all implement it.
#[proc_macro_derive(Data)]
pub fn derive_data(item: TokenStream) -> TokenStream {
    syn::parse(item).and_then(data::derive).unwrap_or_else(syn::Error::into_compile_error).into()
}

/// The ranks run on this machine, and no `mpirun` need be installed.
#[proc_macro_attribute]
pub fn test(options: TokenStream, function: TokenStream) -> TokenStream {
    ranks::test(options.into(), function.into()).unwrap_or_else(syn::Error::into_compile_error).into()
}

/// Does not compile: a test on several ranks needs the feature `launcher` of `tutti-mpi`.
#[proc_macro_attribute]
pub fn test_without_launcher(_options: TokenStream, _function: TokenStream) -> TokenStream {
    let reason = "`#[tutti_mpi::test]` needs the feature `launcher` of tutti-mpi, which is off: \
                  turn it on under [dev-dependencies]";
    // A program's other builds leave its tests out, and so must not fail.
    quote::quote!(#[cfg(test)] ::core::compile_error!(#reason);).into()
}
