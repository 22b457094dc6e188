"""As in PyTorch, a module is imported after `torch.cuda`."""

hip = None
