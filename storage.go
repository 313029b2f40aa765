package warren

// Storage says what a node's data disk holds.
type Storage struct {
	Node string `json:"node"`
	// Reflinks says that copies of a disk share their blocks, as on XFS and btrfs.
	Reflinks bool `json:"reflinks"`
	// TotalBytes and FreeBytes are the filesystem's.
	TotalBytes int64 `json:"total_bytes"`
	FreeBytes  int64 `json:"free_bytes"`
	// UsedBytes is what the items take together, with each shared block counted once.
	UsedBytes int64 `json:"used_bytes"`
	// CacheBytes is what can be dropped and made again, and CacheLimitBytes its bound.
	CacheBytes      int64         `json:"cache_bytes"`
	CacheLimitBytes int64         `json:"cache_limit_bytes"`
	Items           []StorageItem `json:"items"`
}

// StorageItem is one thing on a node's data disk.
type StorageItem struct {
	// Kind is sandbox, spare, snapshot, volume, replica, incoming, template, step, image, user-copy, layer, interpreter or set-aside.
	Kind string `json:"kind"`
	ID   string `json:"id"`
	// Name is that of the sandbox, snapshot or volume that it belongs to, if any. A user-copy has its user's.
	Name string `json:"name,omitempty"`
	// Bytes is what it would take alone, and SharedBytes how much of that other items hold too.
	Bytes       int64 `json:"bytes"`
	SharedBytes int64 `json:"shared_bytes"`
}
