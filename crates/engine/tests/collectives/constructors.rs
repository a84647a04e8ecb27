//! Communicator constructors.

use std::collections::HashSet;

use tutti_mpi_engine::sim::Simulation;
use tutti_mpi_engine::{Bridge, Class, Comm, Group, PeerId, Rank, Tag};

fn group(peers: &[u32]) -> Group {
    peers.iter().copied().map(PeerId).collect()
}

/// Checks that the peers of `comm` are these ranks of the world, and that they can be reached.
async fn expect(comm: &Comm, peers: &[u32]) {
    assert_eq!(comm.peers().members(), group(peers).members());
    let heard = comm.allgather_integers([comm.engine().directory().me().0.into()]).await.unwrap();
    assert!(heard.as_flattened().iter().copied().eq(peers.iter().copied().map(i64::from)));
}

#[test]
fn splitting_orders_by_key_and_then_by_rank() {
    Simulation::new(7, 1).run(async |world| {
        let me = world.rank().0;
        let part = world.split((me != 3).then_some(me % 2), -(me as i32 / 4)).await.unwrap();
        match me {
            3 => assert!(part.is_none()),
            1 | 5 => expect(&part.unwrap(), &[5, 1]).await,
            _ => expect(&part.unwrap(), &[4, 6, 0, 2]).await,
        }
    });
}

#[test]
fn every_new_communicator_has_an_identity_of_its_own() {
    let identities = Simulation::new(3, 2).run(async |world| {
        let (own, all) = (Comm::own(world.engine()), group(&[2, 0, 1]));
        let mut made = vec![world.dup()];
        for _ in 0..2 {
            let created = world.create(&all).await.unwrap();
            let by_number = world.create_group(&all, Tag(4)).await.unwrap();
            for comm in [created, by_number, own.create_from_group(&all, "tag").await.unwrap()] {
                expect(comm.as_ref().unwrap(), &[2, 0, 1]).await;
                made.extend(comm);
            }
        }
        made.iter().map(|comm| comm.context()).collect::<Vec<_>>()
    });
    assert!(identities.iter().all(|theirs| *theirs == identities[0]));
    assert_eq!(identities[0].iter().collect::<HashSet<_>>().len(), 7);
}

#[test]
fn intercommunicators_split_and_merge() {
    Simulation::new(5, 3).run(async |world| {
        let (me, sides) = (world.rank().0, [&[4, 0][..], &[1, 2, 3]]);
        let side = usize::from(sides[1].contains(&me));
        let (local, remote) = (group(sides[side]), || Ok((group(sides[1 - side]), Rank(1))));
        let inter =
            Comm::own(world.engine()).intercomm_from_groups((&local, Rank(1)), remote, "x").await.unwrap();
        expect(&inter, sides[1 - side]).await;
        expect(&inter.merge(side == 0).await.unwrap(), &[1, 2, 3, 4, 0]).await;
        expect(&inter.merge(true).await.unwrap(), &[1, 2, 3, 4, 0]).await;
        match (me, inter.split(Some(me % 2), me as i32).await.unwrap()) {
            (0 | 4, part) => expect(&part.unwrap(), &[2]).await,
            (2, part) => expect(&part.unwrap(), &[0, 4]).await,
            (_, part) => assert!(part.is_none()),
        }
    });
}

#[test]
fn every_member_gets_the_error_of_a_leader_that_fails() {
    let classes = Simulation::new(3, 4).run(async |world| {
        let bridge = || Bridge::new(&world, Rank(9), Tag(0));
        world.intercomm_create(Rank(1), bridge).await.err().map(|error| error.class())
    });
    assert_eq!(classes, [Some(Class::Rank); 3]);
}
