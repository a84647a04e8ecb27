//! What a call does once the program has loaded a GPU driver.

use std::sync::atomic::Ordering::Relaxed;

use tutti_engine::{Class, Result, error};

use crate::arguments::Passing;
use crate::call::{Args, Blame};
use crate::datatypes::assuming_host;

impl Args<'_> {
    /// Runs `body`, unless a buffer is on a device although support is off.
    pub(super) fn run_with_gpus(&self, body: &dyn Fn(&Args) -> Result<()>) -> Result<()> {
        let mut has_buffer = false;
        for arg in (0..self.words.len()).map(|index| self.raw(index)) {
            let param = arg.param();
            // `MPI_Get_address` does not look at its buffer, and a window's `base` is no buffer in the table.
            if param.passing == Passing::Value
                && (param.class == Class::Buffer || param.name == "base")
                && param.name != "location"
            {
                has_buffer = true;
                if let Some(refusal) = tutti_gpu::refusal(arg.word() as *const u8) {
                    return Err(error!(Buffer, "{} {refusal}", param.name));
                }
            }
        }
        let is_promised = match self.call.blame {
            Blame::Argument(index) if has_buffer => {
                self.holder(index).is_ok_and(|it| it.common.is_host_only.load(Relaxed))
            }
            _ => false,
        };
        assuming_host(is_promised, || body(self))
    }
}
