//! Collectives, constructors and topologies in the simulator, against simple models.

mod algorithms;
mod constructors;
mod growth;
mod levels;
mod model;
mod shared;
mod topologies;
mod traffic;
