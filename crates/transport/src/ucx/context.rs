//! Loading UCX so that it patches nothing, and choosing its devices and protocols.

use std::ptr::null_mut;

use tutti_os::thread::without_signals;

use super::devices::{self, Resource};
use super::environment::{Overlay, is_set};
use super::settings;
use super::sys::*;
use crate::fabric::Opening;
use crate::nics::{self, Nic};
use crate::remote::{MemoryKind, Span, Usage};
use crate::{Description, Error, Limits, Result, fork_safety};

/// The longest payloads with which a packet is one fragment, so that UCX need not copy it together.
const FRAME_ON_CARD: usize = 8 << 10;
const FRAME_OVER_TCP: usize = 256 << 10;
/// Room for Tutti's headers and UCX's.
const HEADERS: usize = 128;

/// What keeps UCX from replacing `mmap`, `malloc` and CUDA's allocators. Its caches cannot work without that.
const NO_HOOKS: [(&str, &str); 7] = [
    ("UCX_MEM_EVENTS", "n"),
    ("UCX_MEM_MMAP_HOOK_MODE", "none"),
    ("UCX_MEM_CUDA_HOOK_MODE", "none"),
    ("UCX_MEM_MALLOC_HOOKS", "n"),
    ("UCX_MEM_MALLOC_RELOC", "n"),
    ("UCX_MEMTYPE_CACHE", "n"),
    ("UCX_RCACHE_ENABLE", "n"),
];
/// What keeps it off the program's signals and standard output, and from starting a thread for its FUSE service.
const DISCREET: [(&str, &str); 4] = [
    ("UCX_HANDLE_ERRORS", "none"),
    ("UCX_DEBUG_SIGNO", "0"),
    ("UCX_LOG_FILE", "stderr"),
    ("UCX_VFS_ENABLE", "n"),
];
/// What has it copy a short packet into one `send` over TCP. Its other protocols use `sendmsg`, which takes longer.
const COPIES_OVER_TCP: [(&str, &str); 2] = [("UCX_BCOPY_THRESH", "1"), ("UCX_ZCOPY_THRESH", "8k")];

/// UCX's state for the process, which its shards share.
pub struct Context {
    pub library: Library,
    pub handle: Handle,
    /// What a worker is made under.
    pub tuning: Overlay,
    /// The transports that lead to other hosts.
    resources: Vec<Resource>,
    pub has_card: bool,
    /// A bit for each of UCX's types of memory that it has a module for.
    memory_types: u64,
    /// Whether the user's memory may be registered.
    pub has_rma: bool,
    /// Whether UCX's atomic operations are used. Its newer protocols have none on an endpoint that is to survive errors.
    pub has_atomics: bool,
    /// How much of that memory may stay registered between messages.
    pub cache_size: usize,
    /// Whether what is registered must be given back to the children of a `fork`.
    hides_pages: bool,
    pub limits: Limits,
    reasons: Vec<String>,
}

// SAFETY: where there are several shards, UCX is told that their workers share the context, and locks it.
unsafe impl Send for Context {}
// SAFETY: likewise.
unsafe impl Sync for Context {}

/// The variables that UCX reads as it is loaded, and as it opens the cards.
fn configuration(may_pin: bool) -> Overlay {
    let mut overlay = Overlay::default();
    let hooks = NO_HOOKS.iter().filter(|_| !is_set("UCX_MEM_EVENTS"));
    hooks.chain(&DISCREET).for_each(|(name, value)| overlay.suggest(name, value));
    if fork_safety::kernel_copies_pinned_pages() {
        // These would keep registered pages from children, which such a kernel does not need.
        overlay.suggest("UCX_IB_FORK_INIT", "no");
        ["RDMAV_FORK_SAFE", "IBV_FORK_SAFE"].into_iter().for_each(|name| overlay.hide(name));
    } else if !may_pin {
        overlay.suggest("UCX_ZCOPY_THRESH", "inf");
    }
    overlay
}

impl Context {
    /// Opens UCX. Gives `None` if it has no card and `needs_card`.
    pub fn open(opening: &Opening<'_>, needs_card: bool) -> Result<Option<Self>> {
        let rma = opening.registry.get(&settings::RMA);
        let may_pin = rma == "always" || fork_safety::kernel_copies_pinned_pages();
        let (mut overlay, path) = (configuration(may_pin), opening.registry.get(&settings::LIBRARY));
        let library =
            overlay.during(|| Library::load(if path.is_empty() { "libucp.so.0" } else { &path }))?;
        let mut context = Self::start(library, &overlay, opening)?;
        if needs_card && !context.has_card {
            return Ok(None);
        }
        if context.resources.is_empty() {
            return Err(Error(
                "it has no network device; see UCX_TLS, UCX_NET_DEVICES and `ucx_info -d`".into(),
            ));
        }
        let (is_narrowed, reason) = context.choose_nics(opening, &mut overlay);
        if !context.has_card {
            COPIES_OVER_TCP.iter().for_each(|(name, value)| overlay.suggest(name, value));
        }
        if is_narrowed || !context.has_card {
            drop(context);
            context = Self::start(library, &overlay, opening)?;
        }
        let why_rma = match rma {
            "auto" if !context.has_card => "over TCP, UCX only emulates RDMA, and frames are quicker".into(),
            "auto" if !may_pin => {
                (opening.notice)(
                    "this kernel would keep registered memory from the children of a fork, so UCX copies long \
                     messages through its own buffers. If the program never forks, `--mca btl_ucx_rma always` is faster.",
                );
                "with this kernel, a forked child would lack registered memory".into()
            }
            "auto" => "the kernel gives a forked child its own copy of registered memory".into(),
            _ => format!("btl_ucx_rma is {rma}"),
        };
        context.has_rma = rma == "always" || (rma == "auto" && context.has_card && may_pin);
        context.has_atomics = context.has_rma && !opening.tolerates_failures;
        context.cache_size = if context.has_rma { opening.registry.get(&settings::CACHE_SIZE) } else { 0 };
        context.hides_pages =
            context.has_card && fork_safety::kernel_copies_pinned_pages() && context.hides_pages();
        context.reasons = vec![reason, why_rma];
        Ok(Some(context))
    }

    fn start(library: Library, overlay: &Overlay, opening: &Opening<'_>) -> Result<Self> {
        let parameters = ucp_params_t {
            field_mask: UCP_PARAM_FIELD_FEATURES
                | UCP_PARAM_FIELD_MT_WORKERS_SHARED
                | UCP_PARAM_FIELD_ESTIMATED_NUM_EPS
                | UCP_PARAM_FIELD_ESTIMATED_NUM_PPN,
            features: UCP_FEATURE_AM
                | UCP_FEATURE_RMA
                | UCP_FEATURE_AMO32
                | UCP_FEATURE_AMO64
                | UCP_FEATURE_WAKEUP,
            mt_workers_shared: (opening.shards > 1).into(),
            estimated_num_eps: opening.directory.job_size(),
            estimated_num_ppn: opening.place.1,
            ..Default::default()
        };
        let mut handle = null_mut();
        // SAFETY: the mask names the fields that are set, and with no configuration it reads its own.
        let start =
            || unsafe { (library.ucp_init_version)(API.0, API.1, &parameters, null_mut(), &mut handle) };
        library.check("ucp_init", overlay.during(|| without_signals(start)))?;
        // SAFETY: the context has just been made.
        let resources = Resource::parse_all(&unsafe { printed_info(&library, handle) });
        let has_card = resources.iter().any(Resource::is_card);
        let mut attributes =
            ucp_context_attr_t { field_mask: UCP_ATTR_FIELD_MEMORY_TYPES, ..Default::default() };
        // SAFETY: it writes only the field that the mask names.
        unsafe { (library.ucp_context_query)(handle, &mut attributes) };
        let memory_types = attributes.memory_types | 1 << UCS_MEMORY_TYPE_HOST;
        let mut tuning = Overlay::default();
        // UCX warns of a variable that it has no use for.
        if resources.iter().any(|resource| !resource.is_card()) {
            // It would otherwise wait for a connection under the shard's lock.
            tuning.suggest("UCX_TCP_CONN_NB", "y");
            // Without its cache UCX would copy a long packet through segments of 8 KiB.
            let segments = ["UCX_TCP_TX_SEG_SIZE", "UCX_TCP_RX_SEG_SIZE"];
            if !has_card && !segments.into_iter().any(is_set) {
                segments
                    .iter()
                    .for_each(|name| tuning.suggest(name, &(FRAME_OVER_TCP + 2 * HEADERS).to_string()));
            }
        }
        let (frame, eager) =
            if has_card { (FRAME_ON_CARD - HEADERS, 64 << 10) } else { (FRAME_OVER_TCP, 240 << 10) };
        let eager =
            Some(opening.registry.get(&settings::EAGER_LIMIT)).filter(|&given| given > 0).unwrap_or(eager);
        let (limits, reasons) = (Limits::new(frame, frame, eager), Vec::new());
        Ok(Self {
            library,
            handle,
            tuning,
            resources,
            has_card,
            memory_types,
            has_rma: false,
            has_atomics: false,
            cache_size: 0,
            hides_pages: false,
            limits,
            reasons,
        })
    }

    /// The names of the cards if there are any, or else of the network interfaces. Or of their transports.
    fn list(&self, name: fn(&Resource) -> &String) -> Vec<String> {
        let used = self.resources.iter().filter(|resource| resource.is_card() == self.has_card);
        Vec::from_iter(used.map(name).cloned().collect::<std::collections::BTreeSet<_>>())
    }

    /// Limits UCX to this rank's share of the fastest cards. Says whether that leaves any out, and why.
    fn choose_nics(&self, opening: &Opening<'_>, overlay: &mut Overlay) -> (bool, String) {
        if is_set("UCX_NET_DEVICES") {
            return (false, "UCX_NET_DEVICES names the NICs".into());
        } else if !self.has_card {
            return (false, "UCX has no card here, and chooses an interface for each peer".into());
        }
        let cards = self.list(|resource| &resource.device);
        let fastest = cards.iter().filter_map(|card| devices::rate(card)).reduce(f64::max);
        let locate = |card: &String| {
            let mut nic = Nic::locate(card.split(':').next().unwrap_or(card), None);
            nic.name.clone_from(card);
            nic
        };
        let best: Vec<_> = cards.iter().filter(|card| devices::rate(card) == fastest).map(locate).collect();
        let cpus = if best.len() > 1 { (opening.cpus)() } else { vec![Vec::new(); opening.place.1] };
        let assignment = nics::assign(&best, &cpus, opening.place.0, best.len());
        let chosen = assignment.nics.iter().map(|&nic| best[nic].name.as_str());
        // Some cards' connections are set up over TCP.
        let interfaces = self.resources.iter().filter(|it| !it.is_card()).map(|it| it.device.as_str());
        overlay.suggest("UCX_NET_DEVICES", &chosen.chain(interfaces).collect::<Vec<_>>().join(","));
        overlay.suggest("UCX_MAX_RMA_RAILS", &assignment.nics.len().to_string());
        (cards.len() > 1, assignment.reason)
    }

    /// Whether registering keeps a page from children after all, as when the program started verbs before.
    fn hides_pages(&self) -> bool {
        let page = tutti_os::memory::page_size();
        let mut memory = vec![0_u8; 3 * page];
        let span = Span { start: memory[page..].as_mut_ptr(), len: 1, kind: MemoryKind::Host };
        // SAFETY: the byte outlives its registration.
        unsafe { self.register(span, Usage::Window) }.is_some_and(|handle| {
            let is_hidden = fork_safety::is_hidden_from_children(span.start);
            // SAFETY: nothing has used it.
            unsafe { self.deregister(handle) };
            is_hidden
        })
    }

    /// What it runs on, in a word on which all ranks must agree.
    pub fn provider(&self) -> &'static str {
        if self.has_card { "RDMA" } else { "TCP" }
    }

    pub fn describe(&self) -> Description {
        let Limits { frame, eager, .. } = self.limits;
        let rest = match (self.has_rma, self.has_atomics) {
            (true, true) => "longer ones by a get; one-sided operations by UCX's own",
            (true, false) => {
                "longer ones by a get; puts and gets by UCX's own, and atomic operations by the target"
            }
            (false, _) => "longer ones likewise after a rendezvous; one-sided operations by the target",
        };
        let mut nics = self.list(|resource| &resource.device);
        if nics.len() > 1 {
            nics.retain(|nic| nic != "lo");
        }
        Description {
            provider: format!(
                "UCX {} ({})",
                self.library.version(),
                self.list(|it| &it.transport).join(", ")
            ),
            nics,
            protocol: format!("up to {eager} bytes at once, in active messages of up to {frame}; {rest}"),
            reasons: self.reasons.clone(),
            switches: vec![super::outbound::LONGEST_COPIED],
        }
    }

    /// Whether this build of UCX can reach memory of that kind.
    pub fn knows(&self, kind: MemoryKind) -> bool {
        self.memory_types >> memory_type(kind) & 1 != 0
    }

    /// Registers `span` with every card.
    ///
    /// # Safety
    /// The bytes must stay valid for `usage` until they are deregistered.
    pub unsafe fn register(&self, span: Span, usage: Usage) -> Option<Handle> {
        self.knows(span.kind).then_some(())?;
        let reading = UCP_MEM_MAP_PROT_LOCAL_READ | UCP_MEM_MAP_PROT_REMOTE_READ;
        let writing = UCP_MEM_MAP_PROT_LOCAL_WRITE | UCP_MEM_MAP_PROT_REMOTE_WRITE;
        let parameters = ucp_mem_map_params_t {
            field_mask: UCP_MEM_MAP_PARAM_FIELD_ADDRESS
                | UCP_MEM_MAP_PARAM_FIELD_LENGTH
                | UCP_MEM_MAP_PARAM_FIELD_PROT
                | UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
            address: span.start,
            length: span.len,
            flags: 0,
            prot: if usage == Usage::Source { reading } else { reading | writing },
            memory_type: memory_type(span.kind),
        };
        let mut handle = null_mut();
        // SAFETY: the mask names the fields that are set, and the caller vouches for the bytes.
        let status = unsafe { (self.library.ucp_mem_map)(self.handle, &parameters, &mut handle) };
        if self.hides_pages && span.kind == MemoryKind::Host {
            fork_safety::show_to_children(span.start, span.len);
        }
        if status == UCS_OK {
            tutti_params::verbose!(Protocol, "UCX has registered {} bytes", span.len);
        } else {
            let why = self.library.error(status);
            tutti_params::verbose!(
                Protocol,
                "UCX cannot register {} bytes: {why} (see `ulimit -l`)",
                span.len
            );
        }
        (status == UCS_OK).then_some(handle)
    }

    /// What a peer needs to reach registered memory.
    ///
    /// # Safety
    /// `handle` must be registered.
    pub unsafe fn pack_key(&self, handle: Handle) -> Option<Box<[u8]>> {
        let (mut start, mut len) = (null_mut(), 0);
        // SAFETY: on success it gives a buffer of that length, which is copied before it is released.
        unsafe {
            ((self.library.ucp_rkey_pack)(self.handle, handle, &mut start, &mut len) == UCS_OK)
                .then_some(())?;
            let key = std::slice::from_raw_parts(start, len).into();
            (self.library.ucp_rkey_buffer_release)(start);
            Some(key)
        }
    }

    /// Undoes [`Context::register`].
    ///
    /// # Safety
    /// `handle` must be registered, and no operation may use it any more.
    pub unsafe fn deregister(&self, handle: Handle) {
        // SAFETY: the caller vouches for it.
        unsafe { (self.library.ucp_mem_unmap)(self.handle, handle) };
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: each worker and registration holds the context, so there are none left.
        unsafe { (self.library.ucp_cleanup)(self.handle) }
    }
}

/// UCX's name for where memory is.
pub fn memory_type(kind: MemoryKind) -> std::ffi::c_int {
    match kind {
        MemoryKind::Host => UCS_MEMORY_TYPE_HOST,
        MemoryKind::Cuda(_) => UCS_MEMORY_TYPE_CUDA,
        MemoryKind::Hip(_) => UCS_MEMORY_TYPE_ROCM,
    }
}

/// What `ucx_info -p` would print.
///
/// # Safety
/// `context` must be one.
unsafe fn printed_info(library: &Library, context: Handle) -> String {
    let mut text = vec![0_u8; 64 << 10];
    // SAFETY: the stream writes within the vector, and is closed before that is read.
    unsafe {
        let stream = libc::fmemopen(text.as_mut_ptr().cast(), text.len(), c"w".as_ptr());
        if !stream.is_null() {
            (library.ucp_context_print_info)(context, stream);
            libc::fclose(stream);
        }
    }
    String::from_utf8_lossy(text.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}
