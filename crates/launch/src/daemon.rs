//! `tutti daemon`: a node on another host, the launcher of a program that was started without one, or the monitor
//! of a node under another launcher.

use std::error::Error;
use std::ffi::OsString;
use std::io;

use tutti_codec::{GREETING_LIMIT, Inbox};
use tutti_os::secret::Secret;
use tutti_pmi::Program;
use tutti_pmi::native::protocol::VERSION;

use crate::logic::message::Input;
use crate::options::Request;
use crate::system::handshake::Bootstrap;
use crate::system::supervisor::{Above, Supervisor};
use crate::system::watchdog::run_with_watchdog;
use crate::{Setup, complain, run};

pub(crate) fn daemon(arguments: &[OsString], setup: &Setup) -> Result<u8, Box<dyn Error>> {
    match arguments {
        [] => Ok(serve(setup)?),
        [only] if only == "--adopt" => adopt(setup),
        [only] if only == "--attach" => Ok(crate::system::attached::serve(setup).map(|()| 0)?),
        _ => Err("`tutti daemon` is for mpirun to start".into()),
    }
}

fn serve(setup: &Setup) -> io::Result<u8> {
    let bootstrap = Bootstrap::read(io::stdin())?;
    let (index, folder) = (bootstrap.own_node()?, bootstrap.folder.as_deref());
    run_with_watchdog(folder, false, |watchdog| {
        let supervise = || {
            let (uplink, config) = bootstrap.call_parent(index)?;
            let secret = Secret::from_bytes(bootstrap.secret);
            Supervisor::new(watchdog, setup, &config, &secret, folder, Above::Parent(uplink, index))?.run()
        };
        supervise().unwrap_or_else(|error| complain(&error))
    })
}

/// Becomes the launcher of the process at the other end of standard input.
fn adopt(setup: &Setup) -> Result<u8, Box<dyn Error>> {
    let (version, secret): (u32, [u8; 32]) = Inbox::default().receive(io::stdin(), GREETING_LIMIT)?;
    if version != VERSION {
        return Err(format!("the library speaks version {version} of Tutti's launch protocol, and this program version {VERSION}").into());
    }
    let mut request = Request::default();
    request.programs.push(Program { count: 1, ..Program::default() });
    request.input = Some(Input::Nobody);
    run::run(request, setup, Some(Secret::from_bytes(secret)))
}
