//! Configuring UCX, whose constructors read only the environment, in a way that the program never sees.

use std::ffi::{CStr, CString, c_char};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::SeqCst;

unsafe extern "C" {
    // The C library reads and writes it as a plain word.
    safe static environ: AtomicPtr<*const c_char>;
}

/// Changes to the environment, which last for one call.
#[derive(Clone, Default)]
pub struct Overlay {
    added: Vec<CString>,
    hidden: Vec<&'static str>,
}

/// Whether the user has set the variable.
pub fn is_set(name: &str) -> bool {
    std::env::var_os(name).is_some()
}

impl Overlay {
    /// Sets the variable, unless the user has. Of two suggestions the first holds.
    pub fn suggest(&mut self, name: &str, value: &str) {
        self.added.extend(CString::new(format!("{name}={value}")).ok().filter(|_| !is_set(name)));
    }

    /// Takes the variable away.
    pub fn hide(&mut self, name: &'static str) {
        self.hidden.push(name);
    }

    /// Runs `work` under the changes, and then undoes both those and any that `work` has made.
    ///
    /// Unlike `setenv`, this frees nothing, so another thread may call `getenv` meanwhile.
    pub fn during<T>(&self, work: impl FnOnce() -> T) -> T {
        let list = environ.load(SeqCst);
        // SAFETY: the list is null or ends with a null, and no program may change it while another thread reads it.
        let entry =
            |index| (!list.is_null()).then(|| unsafe { *list.add(index) }).filter(|entry| !entry.is_null());
        let before: Vec<_> = (0..).map_while(entry).collect();
        let is_shown = |entry: &*const c_char| {
            // SAFETY: each entry is a string.
            let name = unsafe { CStr::from_ptr(*entry) }.to_bytes().split(|&byte| byte == b'=').next();
            !self.hidden.iter().any(|hidden| name == Some(hidden.as_bytes()))
        };
        let added = self.added.iter().map(|entry| entry.clone().into_raw().cast_const());
        let overlay = leak(before.iter().copied().filter(is_shown).chain(added));
        environ.store(overlay, SeqCst);
        let result = work();
        // A `setenv` that has replaced the overlay may also have freed the first list.
        if environ.compare_exchange(overlay, list, SeqCst, SeqCst).is_err() {
            environ.store(leak(before.into_iter()), SeqCst);
        }
        result
    }
}

fn leak(entries: impl Iterator<Item = *const c_char>) -> *mut *const c_char {
    entries.chain([std::ptr::null()]).collect::<Vec<_>>().leak().as_mut_ptr()
}

#[cfg(test)]
mod tests {
    use std::env::{var, vars_os};
    use std::time::Duration;

    use super::*;

    #[test]
    fn nothing_outlasts_the_call_and_the_users_values_win() {
        // Other tests read the environment, so it is changed only in a child.
        let observe = || {
            // SAFETY: the child has one thread.
            unsafe { libc::setenv(c"UCX_USERS".as_ptr(), c"own".as_ptr(), 1) };
            let (before, mut overlay) = (vars_os().collect::<Vec<_>>(), Overlay::default());
            overlay.suggest("UCX_SUGGESTED", "1");
            overlay.suggest("UCX_SUGGESTED", "2");
            overlay.suggest("UCX_USERS", "other");
            overlay.hide("PATH");
            let seen = overlay.during(|| ["UCX_SUGGESTED", "UCX_USERS", "PATH"].map(|name| var(name).ok()));
            // SAFETY: the child has one thread.
            overlay.during(|| unsafe { libc::setenv(c"UCX_SET".as_ptr(), c"1".as_ptr(), 1) });
            let expected = [Some("1".into()), Some("own".into()), None];
            vec![(seen == expected).into(), vars_os().eq(before).into()]
        };
        assert_eq!(crate::probe::in_child(Duration::from_secs(60), "the test", observe).unwrap(), [1, 1]);
    }
}
