//! Where a buffer for buffered sends is attached.

use std::sync::{Arc, Mutex};

use tutti_engine::{Channel, RequestId, Result, Runner, SendBuffer, error};
use tutti_os::sync::lock;

use crate::abi::constants::BUFFER_AUTOMATIC;
use crate::arguments::Address;
use crate::instance::engine;

struct Attached {
    address: Address,
    size: usize,
    buffer: SendBuffer,
}

/// Where the process, a session or a communicator may have a buffer attached. Clones are the same place.
#[derive(Clone, Default)]
pub struct Slot(Arc<Mutex<Option<Attached>>>);

impl Slot {
    pub(crate) fn buffer(&self) -> Option<SendBuffer> {
        lock(&self.0).as_ref().map(|attached| attached.buffer.clone())
    }

    pub(crate) fn attach(&self, address: Address, size: i64) -> Result<()> {
        let capacity = match usize::try_from(size) {
            _ if address.0 == BUFFER_AUTOMATIC.get() => None,
            Ok(1..) if address.0 == 0 => return Err(error!(Buffer, "buffer is a null pointer")),
            Ok(size) => Some(size),
            Err(_) => return Err(error!(Arg, "size is {size}, which is negative")),
        };
        let mut slot = lock(&self.0);
        if slot.is_some() {
            return Err(error!(Buffer, "a buffer is attached already"));
        }
        *slot = Some(Attached {
            address,
            size: capacity.unwrap_or(0),
            buffer: SendBuffer::new(engine()?, capacity),
        });
        Ok(())
    }

    /// Waits until the messages in the buffer, if there is one, have left it.
    pub fn flush(&self) -> Result<()> {
        self.buffer().map_or(Ok(()), |buffer| engine()?.block_on(buffer.flush()).map(drop))
    }

    pub(crate) fn start_flush(&self, channel: &Channel) -> Result<RequestId> {
        match self.buffer() {
            Some(buffer) => channel.spawn(Runner::Anyone, Box::pin(buffer.flush())),
            None => channel.completed_request(),
        }
    }

    /// Flushes and detaches the buffer. Where there is none, it gives a null one, as the vendors do.
    pub fn detach(&self) -> Result<(Address, usize)> {
        self.flush()?;
        Ok(lock(&self.0).take().map_or((Address(0), 0), |attached| (attached.address, attached.size)))
    }
}
