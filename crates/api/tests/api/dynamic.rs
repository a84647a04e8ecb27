use std::os::unix::net::UnixStream;
use std::time::Duration;
use std::{env, process};

use tutti_mpi::{Class, Comm, InterComm, Port, Program, Result};

use crate::fails;

#[tutti_mpi::test(ranks = 2)]
fn spawned_ranks_meet_their_parents(world: &Comm) -> Result<()> {
    if let Some(parents) = tutti_mpi::parent()? {
        assert!(tutti_mpi::parent()?.is_none() && env::current_dir().is_ok_and(|it| it.as_os_str() == "/"));
        let part: u32 = env::var("PART").expect("it was given").parse().expect("it is a number");
        assert_eq!(parents.merge(true)?.allgather_one(part)?, [0, 0, 1, 2, 2]);
        parents.disconnect()?;
        // Only the parents count as the test's ranks.
        process::exit(0);
    }
    let this = Program::new(env::current_exe().expect("it runs"), 0);
    fails(world.spawn(&[this], 0), Class::Arg, "nothing to start");
    fails(world.spawn(&[Program::new("/no/such/program", 1)], 1), Class::Spawn, "/no/such/program");
    let programs = [1, 2].map(|ranks| {
        let program = Program::new(env::current_exe().expect("it runs"), ranks).args(env::args_os().skip(1));
        program.env("PART", ranks.to_string()).current_dir("/")
    });
    let children = world.spawn(&programs, 0)?;
    assert_eq!(children.merge(false)?.allgather_one(0_u32)?, [0, 0, 1, 2, 2]);
    children.disconnect()
}

#[tutti_mpi::test(ranks = 4, mpirun = "--mca btl sm,self")]
fn groups_meet_at_a_port(world: &Comm) -> Result<()> {
    let (me, half) = (world.rank(), world.split(world.rank() as u32 / 2, 0)?);
    let mut port = (me == 1).then(Port::open).transpose()?;
    port.iter_mut().try_for_each(|port| port.publish("service"))?;
    world.barrier()?;
    let name = Port::lookup("service")?.expect("it was published");
    let inter = if me < 2 { half.accept(port.as_ref(), 1) } else { half.connect(&name, 0) }?;
    assert_eq!(inter.merge(me >= 2)?.rank(), me);

    if me < 2 {
        port.iter_mut().for_each(|port| port.set_timeout(Some(Duration::from_millis(10))));
        fails(half.accept(port.as_ref(), 1), Class::Port, "");
        fails(half.accept(None, 0), Class::Port, "no port");
    }
    drop(port);
    world.barrier()?;
    assert_eq!(Port::lookup("service")?, None);
    fails(half.connect(&name, 0), Class::Port, "");
    Ok(())
}

#[tutti_mpi::test(ranks = 2)]
fn two_processes_join_over_their_own_socket(world: &Comm) -> Result<()> {
    use std::os::linux::net::SocketAddrExt;
    use std::os::unix::net::{SocketAddr, UnixListener};

    let name = format!("tutti-join-{}", world.allgather_one(process::id())?[0]);
    let address = SocketAddr::from_abstract_name(name).expect("it is short");
    let listener = (world.rank() == 0).then(|| UnixListener::bind_addr(&address).expect("the name is free"));
    world.barrier()?;
    let socket = listener.map_or_else(|| UnixStream::connect_addr(&address), |it| Ok(it.accept()?.0));
    let mut other = [9];
    InterComm::join(socket.expect("it connects"))?.allgather(&[world.rank()], &mut other)?;
    assert_eq!(other, [1 - world.rank()]);
    Ok(())
}
