//! The address exchange between processes of different jobs.
//!
//! An entry holds nothing secret. Each job derives an X25519 key from its secret, and an entry has the public half, so
//! any two members of two jobs compute the same secret for their links, whoever introduced them.

use std::collections::{HashMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::sync::{LazyLock, Mutex, OnceLock, Weak};

use borsh::{BorshDeserialize, BorshSerialize};
use ed25519_compact::x25519::{PublicKey, SecretKey};
use tutti_engine::{AddressExchange, Result, error};
use tutti_os::secret::Secret;
use tutti_os::sync::lock;
use tutti_transport::{BTL, Identity};

use crate::Instance;

/// The same for processes that can reach each other's abstract sockets, and would accept each other there.
pub(super) type Place = [u8; 16];

/// This process's place.
pub(super) static PLACE: LazyLock<Place> = LazyLock::new(|| {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let network = std::fs::metadata("/proc/self/ns/net").map_or(0, |namespace| namespace.ino());
    let (host, user) = (rustix::system::uname(), rustix::process::geteuid().as_raw());
    Secret::from_bytes([0; 32]).derive(&format!("{boot} {network} {user} {:?}", host.nodename()))
});

type Addresses = Vec<(String, Vec<u8>)>;

#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
struct Entry {
    pub identity: [u8; Identity::BYTES],
    pub key: [u8; 32],
    pub host: String,
    /// There is none if the process may not use shared memory.
    pub place: Option<Place>,
    pub addresses: Addresses,
}

#[derive(Default)]
struct Known {
    jobs: HashSet<[u8; 16]>,
    /// For each process of another job, whether its entry had network addresses.
    other_jobs: HashMap<Identity, bool>,
    own_addresses: Addresses,
}

/// The instance's [`AddressExchange`].
pub(crate) struct AddressBook {
    instance: Weak<Instance>,
    keys: OnceLock<(SecretKey, PublicKey)>,
    known: Mutex<Known>,
}

impl AddressBook {
    pub fn new(instance: Weak<Instance>) -> Self {
        Self { instance, keys: OnceLock::new(), known: Mutex::default() }
    }

    fn instance(&self) -> std::sync::Arc<Instance> {
        self.instance.upgrade().expect("the instance outlives every call on its engine")
    }

    fn keys(&self) -> &(SecretKey, PublicKey) {
        self.keys.get_or_init(|| {
            let private = SecretKey::new(self.instance().job().info().secret.prove(&[b"link key"]));
            let public = private.recover_public_key().expect("a clamped scalar is never zero");
            (private, public)
        })
    }

    /// The secret of links with the job that has `key`, unless that job shares this one's secret anyway.
    fn link_secret(&self, key: [u8; 32]) -> Result<Option<Secret>> {
        let (private, public) = self.keys();
        if key == **public {
            return Ok(None);
        }
        let shared = PublicKey::new(key).dh(private);
        let shared = shared.map_err(|cause| error!(Other, "the other job's key is not valid: {cause}"))?;
        Ok(Some(Secret::from_bytes(Secret::from_bytes(*shared).prove(&[b"link"]))))
    }
}

impl AddressExchange for AddressBook {
    fn own_address(&self, afar: bool) -> Vec<u8> {
        let instance = self.instance();
        let (directory, registry) = (instance.engine().directory(), instance.engine().registry());
        if afar {
            match instance.addresses() {
                Ok(addresses) => lock(&self.known).own_addresses = addresses,
                // Shared memory may yet do. If not, the first message ends the job, and this tells why.
                Err(error) => instance.job().notice(&format!("tutti: {}", error.cause())),
            }
        }
        let entry = Entry {
            identity: directory.identity(directory.me()).to_bytes(),
            key: *self.keys().1,
            host: instance.job().info().host.clone(),
            place: registry.select(&BTL).is_ok_and(|chosen| chosen.contains("sm")).then_some(*PLACE),
            addresses: lock(&self.known).own_addresses.clone(),
        };
        tutti_codec::encode(&entry)
    }

    fn admit(&self, mut encoded: &[u8]) -> Result<bool> {
        let instance = self.instance();
        let (directory, known) = (instance.engine().directory(), &mut *lock(&self.known));
        let mut together = true;
        while !encoded.is_empty() {
            let entry = Entry::deserialize(&mut encoded)
                .map_err(|_| error!(Intern, "a process's address is malformed"))?;
            let (identity, is_here) = (Identity::from_bytes(entry.identity), entry.place == Some(*PLACE));
            together &= is_here;
            if !known.jobs.contains(&identity.job) {
                self.link_secret(entry.key)?
                    .into_iter()
                    .for_each(|secret| directory.trust(identity.job, secret));
                known.jobs.insert(identity.job);
            }
            // An entry from before its owner started its network must not replace a later one.
            let has_addresses = known.other_jobs.entry(identity).or_default();
            if !*has_addresses {
                *has_addresses = !entry.addresses.is_empty();
                let nearby = is_here || entry.host == instance.job().info().host;
                directory.introduce(tutti_transport::PeerAddress {
                    identity,
                    nearby,
                    addresses: entry.addresses,
                });
            }
        }
        Ok(together)
    }
}
