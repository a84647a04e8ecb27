//! Runs the ranks of a modelled job, each as a coroutine with a clock of its own, and answers the engine's hooks.
//!
//! A rank runs ahead while what it does depends on no other. Before anything else it lets all that are behind catch up.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use anyhow::{Result, bail};
use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};
use tutti_engine::sim::Simulation;
use tutti_engine::sim::model::{self, Model};
use tutti_engine::{Buf, Comm, PeerId};
use tutti_params::{Source, verbose};
use tutti_transport::sm::coll_area::Mapped;

use crate::cluster::{Cluster, KEPT, RECEIVER, SENDER};
use crate::events::Time;
use crate::memory::{Areas, Nowhere};
use crate::shape::{COSTS, Shape};

const STACK: usize = 256 << 10;

struct Machine {
    cluster: RefCell<Cluster>,
    areas: Areas,
    nowhere: Nowhere,
    /// The rank that is running, and its way back to the scheduler.
    me: Cell<u32>,
    yielder: Cell<*const Yielder<(), ()>>,
    /// Whether a team has taken collective buffers.
    has_set_up: Cell<bool>,
    /// Whether a wait has just ended. An outer one must then test its operations again, since it missed their news.
    has_waited: Cell<bool>,
}

impl Machine {
    fn with<R>(&self, work: impl FnOnce(&mut Cluster, u32) -> R) -> R {
        work(&mut self.cluster.borrow_mut(), self.me.get())
    }

    fn spend(&self, time: Time) {
        self.with(|cluster, me| cluster.rank(me).clock += time);
    }

    /// Lets time pass until `alarm`, or if the rank `is_waiting`, until something wakes it.
    fn suspend(&self, alarm: Time, is_waiting: bool) {
        let is_next = self.with(|cluster, me| {
            let alarm = alarm.max(cluster.rank(me).clock);
            let is_next = alarm <= cluster.events.first() && alarm.is_finite();
            if is_next {
                cluster.rank(me).clock = alarm
            } else {
                cluster.set_alarm(me, alarm, is_waiting)
            }
            is_next
        });
        if !is_next {
            let (yielder, has_waited) = (self.yielder.get(), self.has_waited.take());
            // SAFETY: it is that of the coroutine that is running, on whose stack it lies.
            unsafe { &*yielder }.suspend(());
            self.yielder.set(yielder);
            self.has_waited.set(has_waited);
        }
    }

    fn catch_up(&self) {
        self.suspend(0.0, false);
    }

    /// Copies a long message or waits, for a rank that has caught up and finds nothing else to do.
    fn pull_or_wait(&self) {
        match self.with(Cluster::pull_or_rest) {
            Some(alarm) => self.suspend(alarm, true),
            None => self.catch_up(),
        }
    }

    /// What it costs to read a byte, beyond reading one of the rank's own.
    fn surcharge(&self, address: *const u8) -> Time {
        let owner = self.areas.owner(address).filter(|&owner| owner != self.me.get());
        owner.map_or(0.0, |owner| self.with(|cluster, me| cluster.link([owner, me]).per_byte) - COSTS.copy)
    }
}

impl Model for Machine {
    fn send(&self, start: *mut u8, len: usize, to: PeerId) -> u32 {
        self.with(|cluster, me| {
            let number = cluster.post(SENDER, [me, to.0], len);
            if len <= KEPT && !Nowhere::has(start) {
                // SAFETY: the engine's buffer is that long, and has memory.
                unsafe { start.copy_to(cluster.messages[number as usize].bytes.as_mut_ptr(), len) };
            }
            number << 1 | SENDER as u32
        })
    }

    fn receive(&self, start: *mut u8, len: usize, from: PeerId) -> u32 {
        self.with(|cluster, me| {
            let number = cluster.post(RECEIVER, [from.0, me], len);
            cluster.messages[number as usize].room = (len <= KEPT && !Nowhere::has(start)).then_some(start);
            number << 1 | RECEIVER as u32
        })
    }

    fn test(&self, operation: u32) -> Option<usize> {
        let (number, end) = (operation >> 1, operation as usize & 1);
        let message = self.with(|cluster, _| cluster.finish(end, number)).or_else(|| {
            self.catch_up();
            self.with(|cluster, _| cluster.finish(end, number))
        })?;
        if let Some(room) = message.room.filter(|_| end == RECEIVER) {
            // SAFETY: the engine keeps a receive's buffer until it is complete.
            unsafe { room.copy_from(message.bytes.as_ptr(), message.len) };
        }
        self.has_waited.set(true);
        Some(message.len)
    }

    fn idle(&self) {
        if !self.has_waited.take() {
            self.catch_up();
            self.pull_or_wait();
        }
    }

    fn scratch(&self, len: usize) -> Buf {
        self.nowhere.buf(len)
    }

    fn copy(&self, source: *const u8, len: usize) {
        self.spend(len as f64 * (COSTS.copy + self.surcharge(source)));
    }

    fn combine(&self, [left, right]: [*const u8; 2], len: usize) {
        self.spend(len as f64 * (COSTS.combine + self.surcharge(left) + self.surcharge(right)));
    }

    fn coll_area(&self, peer: Option<PeerId>) -> Mapped {
        self.has_set_up.set(true);
        self.areas.of(peer.map_or(self.me.get(), |peer| peer.0))
    }

    fn publish(&self, change: u64, is_post: bool) {
        if is_post {
            self.with(|cluster, me| cluster.rank(me).clock += cluster.link([me; 2]).overhead);
        }
        self.catch_up();
        self.with(|cluster, me| cluster.publish(me, change));
    }

    fn await_changes(
        &self,
        members: u32,
        change: &dyn Fn(usize) -> (PeerId, u64),
        has_changed: &dyn Fn(usize) -> bool,
    ) {
        let members =
            (0..(u32::BITS - members.leading_zeros()) as usize).filter(|member| members >> member & 1 != 0);
        self.has_waited.set(true);
        self.catch_up();
        for member in members.clone() {
            while !has_changed(member) {
                self.with(|cluster, me| cluster.watch(change(member).0.0, me));
                self.pull_or_wait();
            }
        }
        self.with(|cluster, me| {
            cluster.notice(me, members.map(change).map(|(owner, change)| (owner.0, change)))
        });
    }
}

/// A job on a modelled cluster.
pub struct Job {
    shape: Shape,
    /// They use the machine's collective buffers, so they are dropped first.
    worlds: Vec<Arc<Comm>>,
    machine: Box<Machine>,
    stacks: Vec<DefaultStack>,
}

impl Job {
    pub fn new(shape: Shape, settings: &[(String, String)]) -> Result<Self> {
        let locations = shape.locations();
        let nodes = locations.iter().map(|location| location.node).collect();
        let simulation =
            Simulation { nodes, locations: locations.into(), costs: COSTS, ..Simulation::new(1, 0) };
        simulation.registry.register(tutti_engine::coll::SETTINGS)?;
        simulation.registry.register(&[verbose::VERBOSE.spec()])?;
        for (name, value) in settings {
            simulation.registry.set(name, value, Source::CommandLine)?;
        }
        if let Some(unknown) = simulation.registry.undeclared().first() {
            bail!("{} is no setting of the collectives", unknown.name);
        }
        verbose::start(&simulation.registry, 0);
        let machine = Box::new(Machine {
            cluster: RefCell::new(Cluster::new(shape)),
            areas: Areas::new(shape.ranks())?,
            nowhere: Nowhere::default(),
            me: Cell::new(0),
            yielder: Cell::new(std::ptr::null()),
            has_set_up: Cell::new(false),
            has_waited: Cell::new(false),
        });
        let stacks = (0..shape.ranks()).map(|_| DefaultStack::new(STACK)).collect::<Result<_, _>>()?;
        Ok(Self { shape, machine, worlds: simulation.worlds(), stacks })
    }

    /// The time from when all ranks call `operation` until the last returns. A call in which teams take their
    /// collective buffers does not count, and is repeated.
    pub fn time(&mut self, operation: impl Fn(&Comm, &Nowhere) + Copy + 'static) -> Time {
        loop {
            let time = self.run(operation);
            if !self.machine.has_set_up.take() {
                return time;
            }
        }
    }

    fn run(&mut self, operation: impl Fn(&Comm, &Nowhere) + Copy + 'static) -> Time {
        // SAFETY: the model is taken away, and the coroutines have ended, before this function returns.
        let machine: &'static Machine = unsafe { &*std::ptr::from_ref(&*self.machine) };
        machine.cluster.replace(Cluster::new(self.shape));
        model::install(Some(machine));
        let start = |(world, stack): (&Arc<Comm>, _)| {
            let world = Arc::clone(world);
            Coroutine::<(), (), (), _>::with_stack(stack, move |yielder, ()| {
                machine.yielder.set(yielder);
                operation(&world, &machine.nowhere);
            })
        };
        let mut ranks: Vec<_> = self.worlds.iter().zip(self.stacks.drain(..)).map(start).collect();
        (0..ranks.len() as u32).for_each(|rank| machine.cluster.borrow_mut().set_alarm(rank, 0.0, false));
        let mut end: Time = 0.0;
        while let Some(rank) = machine.with(|cluster, _| cluster.next_turn()) {
            machine.me.set(rank);
            if let CoroutineResult::Return(()) = ranks[rank as usize].resume(()) {
                end = end.max(machine.with(|cluster, me| cluster.rank(me).clock));
            }
        }
        assert_eq!(ranks.iter().position(|rank| !rank.done()), None, "a rank waits for ever");
        model::install(None);
        self.stacks.extend(ranks.into_iter().map(Coroutine::into_stack));
        end
    }
}
