//! Timing the links between hosts, and naming those that are slow.

use std::collections::BTreeSet;

use anyhow::Result;
use borsh::{BorshDeserialize, BorshSerialize};
use tutti_diagnosis::words::count;
use tutti_mpi::op::Max;

use super::{Item, Job, timing};

/// The shares of the job's time by which no new link is timed, and no link is timed again.
const TIMING_ENDS: f64 = 0.4;
const RETRYING_ENDS: f64 = 0.55;
/// How often a link that seems slow is timed again, while the others are idle.
const RETRIES: usize = 2;
/// A link is slow if it is worse than the good ones by these factors.
const WORSE: Speed = Speed { latency: 5.0, bandwidth: 3.0 };
/// It is also if it is far worse than Gigabit Ethernet.
const LEAST: Speed = Speed { latency: 1e-3, bandwidth: 50e6 };
/// Of more links than this, only the slow ones are listed, and only this many of those.
const MOST_LISTED: usize = 16;

/// In seconds, and in bytes a second.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Speed {
    latency: f64,
    bandwidth: f64,
}

/// What was measured from one rank to another.
#[derive(Clone, Copy, BorshSerialize, BorshDeserialize)]
pub struct Link {
    from: usize,
    to: usize,
    latency: f64,
    bandwidth: f64,
}

/// Rounds of pairs of ranks, in which each host meets every other and each rank has a turn. No host is in two pairs of
/// a round, so none shares its NIC.
fn tournament(hosts: &[Vec<usize>]) -> impl Iterator<Item = Vec<(usize, usize)>> {
    let (seats, mut turns) = (hosts.len().next_multiple_of(2), vec![0; hosts.len()]);
    (0..).map_while(move |round| {
        let is_over =
            round + 1 >= seats && hosts.iter().zip(&turns).all(|(ranks, &turns)| turns >= ranks.len());
        // The last seat stays, and the others move round it.
        let seat = |place: usize| if place == seats - 1 { place } else { (place + round) % (seats - 1) };
        let pairs = (0..seats / 2).map(|place| (seat(place), seat(seats - 1 - place)));
        let mut next = |host: usize| {
            turns[host] += 1;
            hosts[host][(turns[host] - 1) % hosts[host].len()]
        };
        let pairs =
            pairs.filter(|&(_, other)| other < hosts.len()).map(|(one, other)| (next(one), next(other)));
        (!is_over && hosts.len() > 1).then(|| pairs.collect())
    })
}

/// Times `pairs` both ways at once, unless the share `deadline` of the time is up. Gives this rank's way to its partner.
fn time_round(job: &Job, pairs: &[(usize, usize)], deadline: f64, own: &mut Vec<Link>) -> Result<bool> {
    let (world, me) = (job.world, job.world.rank());
    job.watchdog.set_step("timing the links", &[]);
    if world.allreduce_one(job.watchdog.share_used(), Max)? > deadline {
        return Ok(false);
    }
    let Some(&(one, other)) = pairs.iter().find(|pair| pair.0 == me || pair.1 == me) else { return Ok(true) };
    let (to, leads) = (one + other - me, one == me);
    job.watchdog.set_step("timing the link", &[job.name(to)]);
    let latency = timing::latency(world, to, leads)?;
    (!leads).then(|| timing::absorb(world, to)).transpose()?;
    let bandwidth = timing::bandwidth(world, to, latency)?;
    leads.then(|| timing::absorb(world, to)).transpose()?;
    job.watchdog.set_step("timing the links", &[]);
    match own.iter_mut().find(|link| link.to == to) {
        Some(link) => {
            (link.latency, link.bandwidth) = (link.latency.min(latency), link.bandwidth.max(bandwidth))
        }
        None => own.push(Link { from: me, to, latency, bandwidth }),
    }
    Ok(true)
}

/// The figures that the `part` of the links that are better reach, by each measure. There must be a link.
fn quantile(links: &[Link], part: f64) -> Speed {
    let at = |cost: fn(&Link) -> f64| {
        let mut costs: Vec<_> = links.iter().map(cost).collect();
        costs.sort_by(f64::total_cmp);
        costs[(part * (costs.len() - 1) as f64) as usize].abs()
    };
    Speed { latency: at(|link| link.latency), bandwidth: at(|link| -link.bandwidth) }
}

/// What a link must reach. One bad host of three spoils most links, so it is set by the best quarter.
fn standard(links: &[Link]) -> Speed {
    let good = quantile(links, 0.25);
    Speed {
        latency: LEAST.latency.min(good.latency * WORSE.latency),
        bandwidth: LEAST.bandwidth.max(good.bandwidth / WORSE.bandwidth),
    }
}

/// The pairs of ranks between which either way is slow, the lower rank first.
fn slow_pairs(links: &[Link]) -> BTreeSet<(usize, usize)> {
    let Some(standard) = (!links.is_empty()).then(|| standard(links)) else { return BTreeSet::new() };
    let slow =
        links.iter().filter(|link| link.latency > standard.latency || link.bandwidth < standard.bandwidth);
    slow.map(|link| (link.from.min(link.to), link.from.max(link.to))).collect()
}

pub fn least_bandwidth(links: &[Link]) -> f64 {
    links.iter().map(|link| link.bandwidth).fold(f64::INFINITY, f64::min)
}

fn micros(seconds: f64) -> String {
    format!("{:.2} µs", seconds * 1e6)
}

fn rate(bandwidth: f64) -> String {
    if bandwidth < 1e9 {
        format!("{:.1} MB/s", bandwidth / 1e6)
    } else {
        format!("{:.2} GB/s", bandwidth / 1e9)
    }
}

fn summary(links: &[Link], place: &str) -> Vec<Item> {
    if links.is_empty() {
        return Vec::new();
    }
    let [best, median, worst] = [0.0, 0.5, 1.0].map(|part| quantile(links, part));
    let pairs = count(links.len() as u64 / 2, "pair");
    let item = |topic, what, show: &dyn Fn(Speed) -> String| {
        let (best, worst) = (show(best), show(worst));
        let range =
            if best == worst { String::new() } else { format!(": the median, from {best} to {worst}") };
        let why = format!("{what}, over {pairs} of ranks{range}.");
        Item::new(topic, format!("{} {place}", show(median)), why)
    };
    vec![
        item("latency", "Half a round trip of 8 bytes", &|speed| micros(speed.latency)),
        item("bandwidth", "Long messages, one way at a time", &|speed| rate(speed.bandwidth)),
    ]
}

/// An item for each link that is slow, or for each link if there are few, and one for a host with only slow ones.
fn listing(job: &Job, links: &[Link]) -> Vec<Item> {
    let (slow, mut items) = (slow_pairs(links), Vec::new());
    for (host, (name, _)) in
        job.hosts.iter().enumerate().filter(|_| job.hosts.len() > 2 && 2 * slow.len() < links.len())
    {
        let own: Vec<_> = links.iter().filter(|link| job.host_of[link.from] == host).collect();
        if own.len() > 1
            && own.iter().all(|link| slow.contains(&(link.from.min(link.to), link.from.max(link.to))))
        {
            let item = Item::new(
                "slow host",
                name,
                format!("All {} of its links are slow, and others are not.", own.len()),
            );
            items.push(item.warning("look at its card, its cable and its port on the switch"));
        }
    }
    let is_listed = |link: &&Link| links.len() <= 2 * MOST_LISTED || slow.contains(&(link.from, link.to));
    for link in links.iter().filter(|link| link.from < link.to).filter(is_listed).take(MOST_LISTED) {
        let back = links.iter().find(|back| (back.from, back.to) == (link.to, link.from)).unwrap_or(link);
        let ends = format!("{} to {}", job.name(link.from), job.name(link.to));
        let figures = format!(
            "{}, {} there and {} back.",
            micros(link.latency),
            rate(link.bandwidth),
            rate(back.bandwidth)
        );
        items.push(if slow.contains(&(link.from, link.to)) {
            let Speed { latency, bandwidth } = standard(links);
            let why = format!(
                "{figures} It should take at most {}, and carry {}.",
                micros(latency),
                rate(bandwidth)
            );
            Item::new("slow link", ends, why)
                .warning("look at the speed, the errors and the load of its ports")
        } else {
            Item::new("link", ends, figures)
        });
    }
    if let Some(more @ 1..) = slow.len().checked_sub(MOST_LISTED) {
        let item = Item::new("slow link", format!("{more} more"), "They are not listed.");
        items.push(item.warning("mend those above, or run it on fewer hosts"));
    }
    items
}

/// Times one pair within each host, and then the links between hosts for as long as there is time.
pub fn time(job: &Job) -> Result<(Vec<Link>, Vec<Item>)> {
    let hosts: Vec<_> = job.hosts.iter().map(|host| host.1.clone()).collect();
    let (mut within, mut own) = (Vec::new(), Vec::new());
    let neighbours: Vec<_> = hosts.iter().filter_map(|ranks| Some((ranks[0], *ranks.get(1)?))).collect();
    time_round(job, &neighbours, 1.0, &mut within)?;
    let (mut rounds, mut untimed) = (tournament(&hosts).enumerate(), 0);
    for (round, pairs) in &mut rounds {
        if !time_round(job, &pairs, if round == 0 { 1.0 } else { TIMING_ENDS }, &mut own)? {
            untimed = pairs.len();
            break;
        }
    }
    untimed += rounds.map(|(_, pairs)| pairs.len()).sum::<usize>();
    let mut links = job.share(&own)?.concat();
    for _ in 0..RETRIES {
        for pair in slow_pairs(&links) {
            if !time_round(job, &[pair], RETRYING_ENDS, &mut own)? {
                break;
            }
        }
        links = job.share(&own)?.concat();
    }
    let within = job.share(&within)?.concat();
    let mut items =
        Vec::from_iter(summary(&within, "within a host").into_iter().chain(summary(&links, "between hosts")));
    items.extend(listing(job, &links));
    if untimed > 0 {
        let item = Item::new(
            "link",
            format!("{} not timed", count(untimed as u64, "pair")),
            "There was no time for them.",
        );
        items.push(item.warning("to time every link, run it on fewer hosts or ranks"));
    }
    Ok(([within, links].concat(), items))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_hosts_meet_and_every_rank_has_a_turn_but_no_host_has_two_at_once() {
        for sizes in [&[3][..], &[1, 1], &[4, 1], &[2, 2, 2], &[1, 5, 1, 2], &[1; 7]] {
            let hosts: Vec<Vec<_>> =
                sizes.iter().zip(0..).map(|(&size, host)| (10 * host..10 * host + size).collect()).collect();
            let (mut met, mut ranks) = (BTreeSet::new(), BTreeSet::new());
            for pairs in tournament(&hosts) {
                let busy: BTreeSet<_> = pairs.iter().flat_map(|pair| [pair.0 / 10, pair.1 / 10]).collect();
                assert_eq!(busy.len(), 2 * pairs.len());
                met.extend(
                    pairs.iter().flat_map(|pair| [(pair.0 / 10, pair.1 / 10), (pair.1 / 10, pair.0 / 10)]),
                );
                ranks.extend(pairs.iter().flat_map(|pair| [pair.0, pair.1]));
            }
            assert_eq!(met.len(), sizes.len() * (sizes.len() - 1));
            assert_eq!(ranks.len(), if sizes.len() > 1 { sizes.iter().sum() } else { 0 });
        }
    }

    #[test]
    fn a_link_is_slow_beside_the_good_ones_or_beside_any_network() {
        let slow_among = |hosts: usize, speed: fn(usize, usize) -> (f64, f64)| {
            let ways =
                (0..hosts * hosts).map(|way| (way / hosts, way % hosts)).filter(|(from, to)| from != to);
            let link =
                |(from, to)| Link { from, to, latency: speed(from, to).0, bandwidth: speed(from, to).1 };
            Vec::from_iter(slow_pairs(&ways.map(link).collect::<Vec<_>>()))
        };
        assert_eq!(slow_among(3, |from, _| (1e-6, if from == 0 { 6e9 } else { 12e9 })), []);
        assert_eq!(
            slow_among(3, |from, to| (1e-6, if from.max(to) == 2 { 3e9 } else { 12e9 })),
            [(0, 2), (1, 2)]
        );
        assert_eq!(slow_among(4, |from, to| (if from + to == 5 { 9e-6 } else { 1e-6 }, 12e9)), [(2, 3)]);
        assert_eq!(slow_among(2, |from, _| (1e-6, if from == 1 { 1e9 } else { 12e9 })), [(0, 1)]);
        assert_eq!(slow_among(2, |_, _| (50e-6, 11e6)), [(0, 1)]);
    }
}
