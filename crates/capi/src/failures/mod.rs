//! User-Level Failure Mitigation: the `MPIX_Comm_` calls with which survivors go on.

use std::sync::Arc;

use tutti_engine::{RequestId, Result, Runner, Signal, Status};

use crate::arguments::Ptr;
use crate::communicators::Communicator;
use crate::groups::Group;
use crate::handle::Handle;

/// `MPIX_Comm_revoke`.
pub fn comm_revoke(comm: &Communicator) -> Result<()> {
    comm.engine().block_on(comm.revoke());
    Ok(())
}

/// `MPIX_Comm_is_revoked`.
pub fn comm_is_revoked(comm: &Communicator) -> Result<bool> {
    Ok(comm.is_revoked())
}

/// `MPIX_Comm_get_failed`.
pub fn comm_get_failed(comm: &Communicator) -> Result<Handle<Group>> {
    comm.group_handle(&comm.failed())
}

/// `MPIX_Comm_ack_failed`.
pub fn comm_ack_failed(comm: &Communicator, num_to_ack: usize) -> Result<usize> {
    comm.acknowledge(num_to_ack);
    Ok(comm.acknowledged().size())
}

/// `MPIX_Comm_failure_ack`, the older call that acknowledges all.
pub fn comm_failure_ack(comm: &Communicator) -> Result<()> {
    comm_ack_failed(comm, usize::MAX).map(drop)
}

/// `MPIX_Comm_failure_get_acked`.
pub fn comm_failure_get_acked(comm: &Communicator) -> Result<Handle<Group>> {
    comm.group_handle(&comm.acknowledged())
}

/// Starts an agreement, whose flag is set also when it ends in an error.
fn agreement(comm: &Communicator, flag: Ptr<i32>) -> Result<impl Future<Output = Result<()>> + use<>> {
    let agreement = comm.comm.agree(flag.get()? as u32);
    Ok(async move {
        let (agreed, result) = agreement.await;
        flag.set(agreed as i32).and(result)
    })
}

/// `MPIX_Comm_agree`.
pub fn comm_agree(comm: &Communicator, flag: Ptr<i32>) -> Result<()> {
    comm.engine().block_on(agreement(comm, flag)?)
}

/// `MPIX_Comm_iagree`.
pub fn comm_iagree(comm: &Communicator, flag: Ptr<i32>) -> Result<RequestId> {
    let agreement = agreement(comm, flag)?;
    comm.spawn(Runner::Anyone, Box::pin(async { agreement.await.map(|()| Status::EMPTY) }))
}

/// `MPIX_Comm_shrink`.
pub fn comm_shrink(comm: &Communicator) -> Result<Handle<Communicator>> {
    Ok(comm.child(comm.engine().block_on(comm.comm.shrink())?).handle())
}

/// `MPIX_Comm_ishrink`. The handle is written when its members are known.
pub fn comm_ishrink(comm: &Communicator, newcomm: Ptr<Option<Handle<Communicator>>>) -> Result<RequestId> {
    newcomm.set(None)?;
    let (shrinking, heir) = (comm.comm.shrink(), comm.child(comm.comm.clone()));
    // The agreement goes on while the program computes. Making the handle may call one of its functions.
    let shrunk = Arc::new(Signal::new(comm.engine(), None));
    let result = Arc::clone(&shrunk);
    let agree = async move {
        let comm = shrinking.await;
        result.update(|result| *result = Some(comm));
        Ok(Status::EMPTY)
    };
    comm.engine().free(comm.spawn(Runner::Anyone, Box::pin(agree))?)?;
    let job = async move {
        let comm = shrunk.until(Option::take).await?;
        newcomm.set(Some(Communicator { comm, ..heir }.handle())).map(|()| Status::EMPTY)
    };
    comm.spawn(Runner::Caller, Box::pin(job))
}
