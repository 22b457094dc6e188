"""A rank that trains on its card. The last one keeps a tensor from each step."""

import os
import time

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
model = torch.nn.Linear(1024, 1024).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
history = []
deadline = time.monotonic() + 120
while time.monotonic() < deadline and not os.path.exists("enough"):
    model(torch.ones(64, 1024, device="cuda")).sum().backward()
    optimizer.step()
    if dist.get_rank() == 1:
        history.append(torch.empty(4 << 20, device="cuda"))
    time.sleep(0.05)
dist.barrier()
dist.destroy_process_group()
