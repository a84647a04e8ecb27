use tutti_mpi::{Class, Comm, Result, Session};

use crate::fails;

#[tutti_mpi::test(ranks = 4)]
fn groups_become_communicators_without_the_other_ranks(world: &Comm) -> Result<()> {
    let (session, me) = (Session::new()?, world.rank());
    let sizes = session.process_sets().map(|name| Ok(session.group(name)?.size()));
    assert_eq!(sizes.collect::<Result<Vec<_>>>()?, [4, 1, 4]);
    fails(session.group("mpi://MARS"), Class::Arg, "mpi://WORLD");

    let all = session.group("mpi://world")?;
    let (odd, even) = (all.include(&[3, 1])?, all.exclude(&[1, 3])?);
    assert_eq!(
        (&all, all.difference(&odd), odd.translate(0, &all)?),
        (&world.group(), even.clone(), Some(3))
    );
    let (own, other) = if me % 2 == 1 { (&odd, &even) } else { (&even, &odd) };
    fails(session.comm(other, "theirs"), Class::Group, "this process");
    let members = if me % 2 == 1 { [3, 1] } else { [0, 2] };
    assert_eq!(session.comm(own, "ours")?.allgather_one(me)?, members);
    assert_eq!(world.create_group(own, 5)?.map(|comm| comm.rank()), own.rank());

    let mut others = [0; 2];
    session.intercomm((own, 0), (other, 0), "both")?.allgather(&[me], &mut others)?;
    assert_eq!(others, if me % 2 == 1 { [0, 2] } else { [3, 1] });
    Ok(())
}
