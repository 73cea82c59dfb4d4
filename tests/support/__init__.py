"""Stand-ins for the disk, threads and peers, so that real parts run on fake time."""
