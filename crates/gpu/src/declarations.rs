//! Declaring a driver's C interface, in a form that a test can hold against the vendor's header.

/// Declares a table of functions that return an error code, and constants. Each function becomes a method that turns
/// the code into a `Result` with `Api::explain`. One that is `optional` fails if the library lacks it.
macro_rules! declare {
    (
        $(const $constant:ident: $kind:ty = $value:expr;)*
        $(struct $name:ident = $c_name:literal { $($field:ident: $type:ty = $c_field:literal,)* })*
        $(fn $function:ident($($argument:ident: $argument_type:ty),*) $($optional:ident)?;)*
    ) => {
        $(#[allow(non_upper_case_globals)] const $constant: $kind = $value;)*

        $(#[derive(Default)] #[repr(C)] struct $name { $($field: $type,)* })*

        #[allow(non_snake_case)]
        struct Api {
            $($function: Option<unsafe extern "C" fn($($argument_type),*) -> c_int>,)*
        }

        #[allow(dead_code, non_snake_case, clippy::too_many_arguments)]
        impl Api {
            fn new(library: &Library) -> Result<Self> {
                Ok(Self {$($function: {
                    let symbol = library.symbol(concat!(stringify!($function), "\0"));
                    if symbol.is_null() && stringify!($($optional)?).is_empty() {
                        return Err(concat!("it has no ", stringify!($function)).into());
                    }
                    // SAFETY: the vendor's header gives the function this type, and null is `None`.
                    unsafe { std::mem::transmute::<*mut c_void, Option<unsafe extern "C" fn($($argument_type),*) -> c_int>>(symbol) }
                },)*})
            }

            $(unsafe fn $function(&self, $($argument: $argument_type),*) -> Result<()> {
                let function = self.$function.ok_or(concat!("there is no ", stringify!($function)))?;
                // SAFETY: the caller keeps to the function's contract.
                match unsafe { function($($argument),*) } {
                    0 => Ok(()),
                    code => Err(format!("{} gave {}", stringify!($function), self.explain(code))),
                }
            })*
        }

        /// C++ that compiles only if the header agrees with all of the above.
        #[cfg(test)]
        fn assertions() -> String {
            let mut all = Vec::new();
            $(all.push(format!("{} == {}", stringify!($constant), $constant));)*
            $(
                all.push(format!("sizeof({}) == {}", $c_name, size_of::<$name>()));
                $(all.push(format!(
                    "offsetof({0}, {1}) == {2} && sizeof({0}::{1}) == {3}",
                    $c_name, $c_field, std::mem::offset_of!($name, $field), size_of::<$type>()
                ));)*
            )*
            $(all.push(format!(
                "Takes<{}>::as({})",
                <[usize]>::iter(&[$(size_of::<$argument_type>()),*]).map(usize::to_string).collect::<Vec<_>>().join(", "),
                stringify!($function)
            ));)*
            all.iter().map(|claim| format!("static_assert({claim}, \"{claim}\");\n")).collect()
        }
    };
}
pub(crate) use declare;

/// Runs a function that fills in a value, and gives the value.
pub(crate) fn output<T: Default>(
    call: impl FnOnce(*mut T) -> crate::driver::Result<()>,
) -> crate::driver::Result<T> {
    let mut value = T::default();
    call(&raw mut value).map(|()| value)
}

/// Runs a function that fills in a C string of at most so many bytes, and gives the string.
pub(crate) fn text(
    call: impl FnOnce(*mut u8, i32) -> crate::driver::Result<()>,
) -> crate::driver::Result<String> {
    let mut bytes = [0; 256];
    call(bytes.as_mut_ptr(), bytes.len() as i32 - 1)?;
    Ok(std::ffi::CStr::from_bytes_until_nul(&bytes).unwrap_or_default().to_string_lossy().into_owned())
}

/// Compiles `assertions` after `header`.
#[cfg(test)]
pub(crate) fn check(header: &str, include: anyhow::Result<std::path::PathBuf>, assertions: &str) {
    const TAKES: &str = "template <size_t... sizes> struct Takes { template <class R, class... A> \
        static constexpr bool as(R (*)(A...)) { return sizeof(R) == sizeof(int) && ((sizeof(A) == sizes) && ...); } };";
    let include = match include {
        Ok(include) => include,
        Err(error) => return tutti_workbench::report_skip("gpu", &format!("{error:#}")).unwrap(),
    };
    let compiler =
        tutti_workbench::Run::new("g++").words("-std=c++17 -fsyntax-only -D__HIP_PLATFORM_AMD__ -x c++ - -I");
    compiler
        .arg(include)
        .stdin(format!("#include <cstddef>\n#include <{header}>\n{TAKES}\n{assertions}"))
        .run()
        .success();
}
