//! The NVML calls whose newest version some drivers lack or get wrong.

#![expect(unsafe_code, reason = "nvml-wrapper has no safe form of the older entry points")]

use nvml_wrapper::error::{NvmlError, nvml_try};
use nvml_wrapper_sys::bindings::{nvmlMemory_t, nvmlProcessInfo_t};

use crate::collect::DeviceHolder;
use crate::model::{Bytes, Reading};

/// `dxg` stands in for the driver's files under WSL.
const DEVICE_FILES: &[&str] = &["nvidia", "dxg"];
/// `NVML_VALUE_NOT_AVAILABLE`.
const NOT_AVAILABLE: u64 = u64::MAX;
const MOST_PROCESSES: usize = 1 << 16;

pub type Handle = nvml_wrapper::Device<'static>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ProcessList {
    Compute,
    Graphics,
    Mps,
}

impl ProcessList {
    pub const ALL: [Self; 3] = [Self::Compute, Self::Graphics, Self::Mps];
}

/// The card's memory, and whether `used` is too high by what the driver keeps for itself. That is
/// so when a driver that reports its share apart answers only the first version of the call.
pub fn memory(handle: &Handle) -> Result<(Reading, bool), NvmlError> {
    let (used, free, total, approximate) = match handle.memory_info() {
        Ok(memory) => (memory.used, memory.free, memory.total, false),
        Err(error @ (NvmlError::GpuLost | NvmlError::ResetRequired)) => return Err(error),
        Err(error) => {
            let approximate = !matches!(error, NvmlError::FailedToLoadSymbol(_));
            let Ok(call) = &handle.nvml().lib().nvmlDeviceGetMemoryInfo else { return Err(error) };
            let mut memory = nvmlMemory_t { total: 0, free: 0, used: 0 };
            // SAFETY: the handle is NVML's own, and the call fills in just this struct.
            nvml_try(unsafe { call(handle.handle(), &raw mut memory) })?;
            (memory.used, memory.free, memory.total, approximate)
        }
    };
    if total == 0 || total == NOT_AVAILABLE || used > total {
        return Err(NvmlError::NotSupported);
    }
    let [used, free, total] = [used, free.min(total - used), total].map(|size| Some(Bytes(size)));
    Ok((Reading { used, free, total, ..Reading::default() }, approximate))
}

/// One list of processes, in one call unless there are very many.
pub fn processes(handle: &Handle, list: ProcessList) -> Result<Vec<DeviceHolder>, NvmlError> {
    let lib = handle.nvml().lib();
    let (newest, older) = match list {
        ProcessList::Compute => {
            (&lib.nvmlDeviceGetComputeRunningProcesses_v3, &lib.nvmlDeviceGetComputeRunningProcesses_v2)
        }
        ProcessList::Graphics => {
            (&lib.nvmlDeviceGetGraphicsRunningProcesses_v3, &lib.nvmlDeviceGetGraphicsRunningProcesses_v2)
        }
        ProcessList::Mps => {
            (&lib.nvmlDeviceGetMPSComputeRunningProcesses_v3, &lib.nvmlDeviceGetMPSComputeRunningProcesses_v2)
        }
    };
    // Early 535 drivers, known by these two symbols, write longer records under the newest name.
    let is_misshapen =
        lib.nvmlDeviceGetConfComputeMemSizeInfo.is_ok() && lib.nvmlDeviceGetRunningProcessDetailList.is_err();
    let call = newest
        .as_ref()
        .ok()
        .filter(|_| !is_misshapen)
        .or(older.as_ref().ok())
        .ok_or(NvmlError::FunctionNotFound)?;
    let blank = nvmlProcessInfo_t { pid: 0, usedGpuMemory: 0, gpuInstanceId: 0, computeInstanceId: 0 };
    let mut room = 32;
    loop {
        // Twice the room that is announced, so that longer records could not overrun it either.
        let (mut records, mut count) = (vec![blank; 2 * room], room as u32);
        // SAFETY: the handle is NVML's own, and the buffer holds more than `count` records.
        match nvml_try(unsafe { call(handle.handle(), &raw mut count, records.as_mut_ptr()) }) {
            Err(NvmlError::InsufficientSize(_)) if room < MOST_PROCESSES => {
                room = (count as usize).clamp(2 * room, 2 * MOST_PROCESSES);
            }
            result => {
                let holder = |record: &nvmlProcessInfo_t| DeviceHolder {
                    pid: record.pid,
                    used: Some(Bytes(record.usedGpuMemory)).filter(|used| used.0 != NOT_AVAILABLE),
                    opens: DEVICE_FILES,
                    minor: None,
                };
                return result.map(|()| records.iter().take(room.min(count as usize)).map(holder).collect());
            }
        }
    }
}
