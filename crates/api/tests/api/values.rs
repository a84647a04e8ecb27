use std::collections::BTreeMap;

use serde::{Deserialize, Serialize, Serializer};
use tutti_mpi::{ANY_SOURCE, Class, Comm, Result};

use crate::{LONG, fails};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Shape {
    Named(String),
    Mesh {
        cells: Vec<(u32, f64)>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        parent: Option<Box<Shape>>,
        #[serde(flatten)]
        labels: BTreeMap<String, bool>,
    },
}

fn shape(size: usize) -> Shape {
    let parent = (size % 2 == 1).then(|| Box::new(Shape::Named("é".repeat(size))));
    Shape::Mesh { cells: vec![(7, 0.5); size], parent, labels: [(size.to_string(), true)].into() }
}

#[tutti_mpi::test(ranks = 2)]
fn values_of_unknown_length_arrive(world: &Comm) -> Result<()> {
    for size in [0, 1, LONG / 16] {
        let send = world.start().send_value(&shape(size), 1 - world.rank(), 0)?;
        assert_eq!(world.recv_value::<Shape>(ANY_SOURCE, 0)?.0, shape(size));
        send.wait()?;
    }
    world.send_value("text", world.rank(), 1)?;
    fails(world.recv_value::<u128>(world.rank(), 1), Class::Type, "no u128");
    Ok(())
}

#[tutti_mpi::test(ranks = [1, 3], mpirun = "--check")]
fn collectives_take_values(world: &Comm) -> Result<()> {
    let (me, size) = (world.rank(), world.size());
    let (root, all): (_, Vec<_>) = (size - 1, (0..size).map(shape).collect());
    assert_eq!(world.bcast_value((me == root).then(|| shape(5)), root)?, shape(5));
    assert_eq!(world.gather_value(&shape(me), root)?, if me == root { &all[..] } else { &[] });
    assert_eq!(world.allgather_value(&shape(me))?, all);
    assert_eq!(world.scatter_value(&all, root)?, shape(me));
    assert_eq!(world.alltoall_value(&vec![shape(me); size])?, all);
    Ok(())
}

#[derive(Debug, Deserialize)]
struct Fragile(bool);

impl Serialize for Fragile {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.0 { Err(serde::ser::Error::custom("it broke")) } else { self.0.serialize(serializer) }
    }
}

#[tutti_mpi::test(ranks = 2)]
fn a_value_that_cannot_be_serialized_leaves_nobody_waiting(world: &Comm) -> Result<()> {
    let (is_broken, words) = if world.rank() == 1 { (true, "it broke") } else { (false, "rank 1 could not") };
    let two = [Fragile(is_broken), Fragile(false)];
    fails(world.bcast_value(Some(Fragile(is_broken)), 1), Class::Type, words);
    fails(world.gather_value(&two[0], 0), Class::Type, words);
    fails(world.allgather_value(&two[0]), Class::Type, words);
    fails(world.scatter_value(&two, 1), Class::Type, words);
    fails(world.alltoall_value(&two), Class::Type, words);
    world.barrier()
}
