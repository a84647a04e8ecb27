//! The seeded schedule: rounds in which the ranks take turns in a random order, and the deaths between them.

use tutti_transport::PeerId;
use tutti_transport::memory::Rng;

use super::Simulation;
use super::job::Job;

/// What a rank did with its turn.
pub enum Turn<T> {
    Idle,
    Moved,
    Ended(T),
}

impl Simulation {
    /// Gives the ranks turns until the survivors have ended, and gives their results. Those that have ended still make
    /// progress, as they would in `MPI_Finalize`.
    pub(super) fn schedule<T>(&self, job: &Job, mut take_turn: impl FnMut(usize) -> Turn<T>) -> Vec<T> {
        let (size, engines) = (self.nodes.len(), &job.engines);
        let mut results: Vec<Option<T>> = (0..size).map(|_| None).collect();
        let (mut order, mut rng, mut idle_rounds) = ((0..size).collect::<Vec<_>>(), Rng(self.seed), 0);
        let (mut round, mut news) = (0, Vec::new());
        let is_doomed = |me: usize| self.deaths.iter().any(|death| death.0 == me);
        while (0..size).any(|me| results[me].is_none() && !is_doomed(me)) {
            for &(dead, _) in self.deaths.iter().filter(|death| death.1 == round) {
                order.retain(|&me| me != dead);
                news.extend(order.iter().map(|&me| (round + rng.below(6), me, PeerId(dead as u32))));
            }
            news.extract_if(.., |it| it.0 == round)
                .for_each(|(_, me, dead)| engines[me].report_failure(dead));
            (1..order.len()).for_each(|last| order.swap(last, rng.below(last + 1)));
            let is_news_due = !news.is_empty() || self.deaths.iter().any(|death| death.1 > round);
            (round, idle_rounds) = (round + 1, if is_news_due { 0 } else { idle_rounds + 1 });
            for &me in &order {
                let moved = match results[me].is_none().then(|| take_turn(me)) {
                    None => engines[me].progress(),
                    Some(Turn::Idle) => false,
                    Some(Turn::Moved) => true,
                    Some(Turn::Ended(result)) => results[me].replace(result).is_none(),
                };
                // A real rank would do this when its sleep timed out.
                let grew = !moved && idle_rounds > 2 && engines[me].grow_budgets();
                if grew {
                    engines[me].bell.ring();
                }
                if moved || grew {
                    idle_rounds = 0;
                }
            }
            let waiting = || (0..size).filter(|&me| results[me].is_none()).take(16).collect::<Vec<_>>();
            assert!(idle_rounds < 16, "deadlock with seed {}: ranks {:?} wait", self.seed, waiting());
        }
        results.into_iter().enumerate().filter_map(|(me, result)| result.filter(|_| !is_doomed(me))).collect()
    }
}
