"""Each library's environments, behind the one interface in `batch`."""
