package catalog

// PackShare is how much of a pack a snapshot's image uses. Related images have packs in common. A layer's listing counts as one too.
type PackShare struct {
	Pack string `json:"pack"`
	// PackBytes is what all the pack's contents take, and Bytes what the image's do.
	PackBytes int64 `json:"pack_bytes"`
	Bytes     int64 `json:"bytes"`
}

// PackedBytes is the part of the snapshot's image that is in packs.
func (s Snapshot) PackedBytes() (bytes int64) {
	for _, share := range s.Packs {
		bytes += share.Bytes
	}
	return bytes
}

func (s Snapshot) unpackedBytes() int64 { return s.ImageBytes() - s.PackedBytes() }

type userPack struct{ user, pack string }

// packAccount is what one user's images use of a pack. It counts as the sum of their shares, up to the size of the pack.
type packAccount struct {
	images map[string]imageSizes
	sum    int64
	// sizes has those that they give the pack. Two nodes' listings of a layer can differ by a few bytes.
	sizes imageSizes
}

func (p *packAccount) bytes() int64 { return min(p.sum, p.sizes.largest()) }

// countPack counts a snapshot's share of a pack, and returns how much its owner's storage has grown.
func (a *accounts) countPack(snap Snapshot, share PackShare, times int64) (grown int64) {
	key := userPack{snap.CreatedBy, share.Pack}
	if a.packs[key] == nil {
		a.packs[key] = &packAccount{images: map[string]imageSizes{}, sizes: imageSizes{}}
	}
	p := a.packs[key]
	before := p.bytes()
	p.sum += countSize(p.images, snap.Image, share.Bytes, times)
	p.sizes.count(share.PackBytes, times)
	if len(p.images) == 0 {
		delete(a.packs, key)
	}
	return p.bytes() - before
}

// growth is how much an image's share would add to the account, which may be nil.
func (p *packAccount) growth(image string, share PackShare) int64 {
	if p == nil {
		return share.Bytes
	}
	sum := p.sum + max(share.Bytes-p.images[image].largest(), 0)
	return min(sum, max(p.sizes.largest(), share.PackBytes)) - p.bytes()
}

// packHolders counts, for each pack and node, the snapshots that use the pack and that the node holds.
type packHolders map[string]map[string]int64

func (h packHolders) count(snap Snapshot, times int64) {
	for _, share := range snap.Packs {
		if h[share.Pack] == nil {
			h[share.Pack] = map[string]int64{}
		}
		nodes := h[share.Pack]
		for _, node := range snap.Holders {
			nodes[node] += times
			if nodes[node] == 0 {
				delete(nodes, node)
			}
		}
		if len(nodes) == 0 {
			delete(h, share.Pack)
		}
	}
}

// ImageHeld returns, for each node, about what part of a snapshot's image it has for this or any other snapshot: from 0 to 1.
func (c *Catalog) ImageHeld(snap Snapshot) map[string]float64 {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	parts := map[string]float64{}
	total := float64(max(snap.PackedBytes(), 1))
	for _, share := range snap.Packs {
		for node := range c.state.packHolders[share.Pack] {
			parts[node] += float64(share.Bytes) / total
		}
	}
	return parts
}
