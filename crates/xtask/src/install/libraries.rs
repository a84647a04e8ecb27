//! `lib`: one library for each ABI, and the names that other MPIs' binaries ask for.

use anyhow::Result;
use tutti_layout::{Abi, PLAIN_LIBRARY, REDIRECT_MODULE, SWAP_FOLDER, UP_TO_LIBRARIES};

use super::{Build, Prefix};

pub fn install(build: &Build, prefix: &Prefix) -> Result<()> {
    prefix.artifact(REDIRECT_MODULE, &build.redirect_module())?;
    for abi in build.abis() {
        let soname = abi.soname();
        let from_swap_folder = format!("{UP_TO_LIBRARIES}{soname}");
        prefix.artifact(format!("lib/{soname}"), &build.artifact(&format!("libtutti_{abi}.so")))?;
        prefix.link(format!("lib/lib{}.so", abi.link_name()), soname)?;
        for &name in abi.sonames().iter().filter(|name| !abi.cxx_sonames().contains(name)) {
            prefix.link(format!("{SWAP_FOLDER}/{name}"), &from_swap_folder)?;
            if name != soname {
                prefix.link(format!("lib/{name}"), soname)?;
            }
        }
        if abi == Abi::Mpich {
            prefix.link(format!("{SWAP_FOLDER}/{PLAIN_LIBRARY}"), &from_swap_folder)?;
        }
    }
    Ok(())
}
