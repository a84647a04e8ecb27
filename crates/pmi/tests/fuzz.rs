//! Damaged conversations in PMI-1 and PMI-2, and damaged messages of Tutti's own protocol.

use tutti_codec::{FRAME_LIMIT, Inbox, Message, frame};
use tutti_fuzz::Fuzzer;
use tutti_mpi_pmi::native::protocol::{
    Attach, Call, Entry, Hello, Listening, Notification, RankId, Reply, Welcome,
};
use tutti_mpi_pmi::server::{Event, Layout, Server};
use tutti_mpi_pmi::{Program, Spawned};

/// Whether a server takes `bytes` from its only rank. They arrive in several pieces.
fn is_served(bytes: &[u8]) -> bool {
    let mut server = Server::new(Layout { name: "job".into(), nodes: vec![0], node: 0, universe_size: 8 });
    server.add_rank(0, 0);
    bytes.chunks(bytes.len() / 7 + 1).all(|piece| {
        let is_valid = server.receive(0, piece).is_ok();
        while let Some(event) = server.poll() {
            if let Event::Fence(pairs) = event {
                server.release(pairs);
            }
        }
        is_valid
    })
}

#[test]
fn pmi1() {
    let requests = [
        "cmd=get_maxes\ncmd=get_appnum\ncmd=get_my_kvsname\ncmd=get_universe_size\n",
        "cmd=put kvsname=job key=card value=a b\\ c=d\ncmd=barrier_in\ncmd=get kvsname=job key=card\n",
        "cmd=get kvsname=job key=PMI_process_mapping\ncmd=finalize\n",
        "mcmd=spawn\nnprocs=2\nexecname=a.out\ntotspawns=1\nspawnssofar=1\nendcmd\n",
        "cmd=publish_name service=a port=b\ncmd=abort exitcode=3\n",
    ];
    Fuzzer::new(requests.map(|it| format!("cmd=init pmi_version=1 pmi_subversion=1\n{it}"))).run(is_served);
}

#[test]
fn pmi2() {
    let conversation = |requests: &[&str]| {
        let counted = ["cmd=fullinit;pmirank=0;threaded=FALSE;"].iter().chain(requests);
        let counted: String = counted.map(|body| format!("{:<6}{body}", body.len())).collect();
        format!("cmd=init pmi_version=2 pmi_subversion=0\n{counted}")
    };
    Fuzzer::new([
        conversation(&[
            "cmd=kvs-put;key=a;value=b;;c;",
            "cmd=kvs-fence;",
            "cmd=kvs-get;jobid=job;srcid=0;key=a;",
        ]),
        conversation(&["cmd=info-putnodeattr;key=a;value=b;", "cmd=info-getnodeattr;key=a;wait=TRUE;"]),
        conversation(&["cmd=info-getjobattr;key=universeSize;", "cmd=job-getid;", "cmd=finalize;"]),
        conversation(&["cmd=ring;ring-count=1;ring-left=a;ring-right=b;", "cmd=abort;isworld=TRUE;msg=why;"]),
    ])
    .run(is_served);
}

/// Whatever is read must be exactly what its value would be sent as.
fn fuzz_messages<T: Message>(samples: &[T]) {
    Fuzzer::new(samples.iter().map(|sample| frame(sample).split_off(4))).run(|body| {
        let framed = [&(body.len() as u32).to_le_bytes(), body].concat();
        let _ = Inbox::default().receive::<T>(body, FRAME_LIMIT);
        Inbox::default()
            .receive::<T>(&framed[..], FRAME_LIMIT)
            .map(|it| assert_eq!(frame(&it), framed))
            .is_ok()
    });
}

#[test]
fn messages_between_a_rank_and_mpirun() {
    let (id, entries) =
        (RankId { job: 1, rank: 2 }, vec![Entry { rank: 1, key: "a".into(), value: vec![7; 9] }; 2]);
    let program = Program { count: 2, wdir: Some("/w".into()), host: Some("a".into()), ..Program::default() };
    fuzz_messages(&[
        Call::Fence { entries },
        Call::Abort { code: 3, message: "why".into() },
        Call::Spawn { programs: vec![program; 2], parent: vec![1, 2] },
        Call::Publish { service: "a".into(), port: "b".into() },
    ]);
    fuzz_messages(&[
        Reply::Table { bytes: vec![3; 20] },
        Reply::Spawned { job: Spawned { id: [1; 16], nodes: vec![0, 1] } },
        Reply::Port { port: Some("a".into()) },
    ]);
    fuzz_messages(&[Notification::Query { number: 1, question: vec![2; 5] }, Notification::Failed { id }]);
    fuzz_messages(&[Hello { id, events: true }]);
    let (nodes, host, command) = ("(vector,(0,2,1))".into(), "a".into(), "b".into());
    fuzz_messages(&[Attach { secret: [1; 32], size: 2, nodes, node: 1, host, pid: 3, command }]);
    fuzz_messages(&[Listening { address: (vec!["::1".into()], 4), parent: Some(0), has_final_report: true }]);
    let welcome = Welcome {
        size: 2,
        nodes: "(vector,(0,2,1))".into(),
        appnum: 0,
        universe_size: 4,
        host: "a".into(),
        node_cpus: 2,
        parent: Some(vec![1]),
    };
    fuzz_messages(&[Some(welcome)]);
}
