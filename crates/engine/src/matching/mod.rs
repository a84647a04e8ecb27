//! Matching: the receives that wait for a message, and the messages that wait for a receive.
//!
//! Either search takes constant time, and finds the oldest entry that fits, wildcards or not.

mod queue;

use queue::{Queue, widen, wildcards};

use crate::{Context, Envelope};

/// The receives that no message has matched yet.
pub struct Posted<T> {
    queue: Queue<T, 1>,
    /// How many there are with each combination of wildcards.
    shapes: [usize; 4],
}

impl<T> Default for Posted<T> {
    fn default() -> Self {
        Self { queue: Queue::default(), shapes: [0; 4] }
    }
}

impl<T> Posted<T> {
    #[inline(always)]
    pub fn may_hold(&self, context: Context) -> bool {
        self.queue.may_hold(context)
    }

    pub fn len(&self) -> usize {
        self.queue.nodes.len()
    }

    /// The receives, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = (u32, &Envelope, &T)> {
        self.queue.iter().map(|(id, node)| (id, &node.envelope, &node.value))
    }

    #[inline(always)]
    pub fn push(&mut self, pattern: Envelope, receive: T) -> u32 {
        self.shapes[wildcards(&pattern)] += 1;
        self.queue.push(pattern, receive)
    }

    #[inline(always)]
    pub fn remove(&mut self, id: u32) -> T {
        self.queue.unlink(id);
        let node = self.queue.nodes.remove(id);
        self.shapes[wildcards(&node.envelope)] -= 1;
        node.value
    }

    /// The oldest receive that accepts `message`.
    #[inline(always)]
    pub fn find(&mut self, message: &Envelope) -> Option<u32> {
        let (oldest, pattern) = self.queue.oldest()?;
        if pattern.accepts(message) { Some(oldest) } else { self.search(message) }
    }

    #[inline(never)]
    fn search(&mut self, message: &Envelope) -> Option<u32> {
        if !self.may_hold(message.context) {
            return None;
        }
        if let Some(found) = self.queue.scan(|pattern| pattern.accepts(message)) {
            return found;
        }
        let candidates = (0..4).filter(|&shape| self.shapes[shape] > 0).filter_map(|shape| {
            let id = self.queue.search(0, widen(message, shape))?;
            Some((self.queue.nodes[id].serial, id))
        });
        candidates.min().map(|(_, id)| id)
    }
}

/// The messages that no receive has taken yet.
pub struct Unexpected<T>(Queue<T, 4>);

impl<T> Default for Unexpected<T> {
    fn default() -> Self {
        Self(Queue::default())
    }
}

impl<T> Unexpected<T> {
    #[inline(always)]
    pub fn may_hold(&self, context: Context) -> bool {
        self.0.may_hold(context)
    }

    pub fn len(&self) -> usize {
        self.0.nodes.len()
    }

    /// Makes [`Unexpected::may_hold`] true of every context, for good.
    pub fn pretend_to_hold(&mut self) {
        self.0.by_context.iter_mut().for_each(|count| *count += 1);
    }

    /// The numbers of all messages, reserved or not.
    pub fn ids(&self) -> Vec<u32> {
        self.0.nodes.iter().map(|(id, _)| id).collect()
    }

    /// The messages that can still be matched, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = (u32, &Envelope, &T)> {
        self.0.iter().map(|(id, node)| (id, &node.envelope, &node.value))
    }

    /// The messages that can still be matched, newest first, each with its place in the order of arrival.
    pub fn iter_back(&self) -> impl Iterator<Item = (u32, u64, &T)> {
        self.0.iter_back().map(|(id, node)| (id, node.serial, &node.value))
    }

    #[inline]
    pub fn push(&mut self, envelope: Envelope, message: T) -> u32 {
        self.0.push(envelope, message)
    }

    /// The oldest message that `pattern` accepts.
    #[inline(always)]
    pub fn find(&mut self, pattern: &Envelope) -> Option<u32> {
        if !self.may_hold(pattern.context) {
            return None;
        }
        let (oldest, message) = self.0.oldest()?;
        if pattern.accepts(message) { Some(oldest) } else { self.search(pattern) }
    }

    #[inline(never)]
    fn search(&mut self, pattern: &Envelope) -> Option<u32> {
        let found = self.0.scan(|message| pattern.accepts(message));
        found.unwrap_or_else(|| self.0.search(wildcards(pattern), *pattern))
    }

    pub fn get_mut(&mut self, id: u32) -> Option<(&Envelope, &mut T)> {
        self.0.nodes.get_mut(id).map(|node| (&node.envelope, &mut node.value))
    }

    /// Keeps a message from being matched again. It keeps its number until it is removed.
    #[inline]
    pub fn reserve(&mut self, id: u32) {
        self.0.unlink(id);
    }

    /// Takes out a message that was reserved.
    #[inline]
    pub fn remove(&mut self, id: u32) -> (Envelope, T) {
        let node = self.0.nodes.remove(id);
        (node.envelope, node.value)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::{Rank, Tag};

    #[derive(Clone, Debug)]
    enum Step {
        Arrive(Envelope),
        Post(Envelope),
        Cancel(usize),
    }

    fn step() -> impl Strategy<Value = Step> {
        // Two of the contexts share a bucket.
        let envelope =
            (prop::sample::select(&[1, 2, 65][..]), 0..3_u32, 0..3_u32).prop_map(|(context, source, tag)| {
                Envelope { context: Context([context, 0]), source: Rank(source), tag: Tag(tag) }
            });
        prop_oneof![
            4 => envelope.clone().prop_map(Step::Arrive),
            4 => (envelope, 0..4_usize).prop_map(|(envelope, shape)| Step::Post(widen(&envelope, shape))),
            1 => any::<usize>().prop_map(Step::Cancel),
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn both_queues_match_as_a_linear_scan_does(steps in prop::collection::vec(step(), 0..300)) {
            let (mut posted, mut unexpected) = (Posted::default(), Unexpected::default());
            let (mut receives, mut messages) = (Vec::<(Envelope, usize, u32)>::new(), Vec::<(Envelope, usize)>::new());
            for (name, step) in steps.into_iter().enumerate() {
                match step {
                    Step::Arrive(message) => {
                        let expected = receives.iter().position(|entry| entry.0.accepts(&message));
                        let found = posted.find(&message).map(|id| posted.remove(id));
                        prop_assert_eq!(found, expected.map(|at| receives.remove(at).1));
                        if found.is_none() {
                            unexpected.push(message, name);
                            messages.push((message, name));
                        }
                    }
                    Step::Post(pattern) => {
                        let expected = messages.iter().position(|entry| pattern.accepts(&entry.0));
                        let found = unexpected.find(&pattern).map(|id| {
                            unexpected.reserve(id);
                            unexpected.remove(id)
                        });
                        prop_assert_eq!(found, expected.map(|at| messages.remove(at)));
                        if found.is_none() {
                            receives.push((pattern, name, posted.push(pattern, name)));
                        }
                    }
                    Step::Cancel(_) if receives.is_empty() => {}
                    Step::Cancel(which) => {
                        let (_, name, id) = receives.remove(which % receives.len());
                        prop_assert_eq!(posted.remove(id), name);
                    }
                }
            }
            prop_assert!(posted.iter().map(|entry| *entry.2).eq(receives.iter().map(|entry| entry.1)));
            prop_assert!(unexpected.iter().map(|entry| *entry.2).eq(messages.iter().map(|entry| entry.1)));
        }
    }
}
