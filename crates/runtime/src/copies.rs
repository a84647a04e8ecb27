//! Noticing other MPI libraries in this process.

/// Each ABI, and the beginnings of the file names that its C library has.
const LIBRARIES: [(&str, &[&str]); 3] = [
    ("mpich", &["/libmpi.so.12", "/libmpich.so.12"]),
    ("openmpi", &["/libmpi.so.40"]),
    ("standard", &["/libmpi_abi.so.1"]),
];

/// A sentence to add to an error, if the process has loaded libraries of several ABIs. Otherwise it is empty.
pub(crate) fn note_on_abis() -> String {
    let mappings = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let loaded = LIBRARIES.iter().filter(|(_, files)| files.iter().any(|file| mappings.contains(file)));
    match &loaded.map(|(abi, _)| *abi).collect::<Vec<_>>()[..] {
        [] | [_] => String::new(),
        abis => format!(
            "\nThis process has loaded libraries of different MPI ABIs ({}), which do not understand each other's \
             handles. Build all its parts with one MPI.",
            abis.join(" and ")
        ),
    }
}
