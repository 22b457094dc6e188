//! The thread that does the recorder's file work, so that a slow disk does not stall it. The sink
//! has a thread of its own.

use std::sync::mpsc;
use std::time::Duration;

type Task = Box<dyn FnOnce() + Send>;

/// Runs tasks in order. It ends when its last handle is dropped.
#[derive(Clone)]
pub struct DiskThread(mpsc::Sender<Task>);

impl DiskThread {
    pub fn start() -> Self {
        let (sender, tasks) = mpsc::channel::<Task>();
        std::thread::spawn(move || tasks.into_iter().for_each(|task| task()));
        Self(sender)
    }

    pub fn queue(&self, task: impl FnOnce() + Send + 'static) {
        self.0.send(Box::new(task)).ok();
    }

    /// The task's result, if it comes in time. The task runs either way.
    pub fn wait_for<T: Send + 'static>(
        &self,
        timeout: Duration,
        task: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        let (sender, result) = mpsc::channel();
        self.queue(move || _ = sender.send(task()));
        result.recv_timeout(timeout).ok()
    }
}

#[test]
fn a_task_that_hangs_holds_up_later_tasks_and_not_the_caller() {
    let (disk, (release, released)) = (DiskThread::start(), mpsc::channel::<()>());
    let (wrote, written) = mpsc::channel();
    disk.queue(move || _ = released.recv());
    assert_eq!(disk.wait_for(Duration::from_millis(1), move || wrote.send("bundle")), None);
    drop(release);
    assert_eq!(written.recv(), Ok("bundle"));
}
