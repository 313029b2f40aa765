package packs

import (
	"cmp"
	"maps"
	"slices"

	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/images/internal/erofs"
)

const (
	// A root gets another image's pack as a device only for at least minShared, and a sixteenth of the pack.
	// Mapping a pack costs each guest a 64th of its size. What isn't worth that is stored again, once, in the root's new pack.
	minShared = 1 << 20
	minShare  = 16
	// Of its devices, a root leaves a few for its own new packs, and makes few enough that its relatives can take them all.
	maxShared = wire.MaxPacks - 2
	maxNew    = wire.MaxPacks / 2
	// A layer that adds less than minOwnPack shares its new pack with the other small ones.
	minOwnPack = 4 << 20
	// maxForHidden bounds the packs in which a root uses only hidden contents, besides its new one.
	maxForHidden = 4
)

// Image is what a root is to hold.
type Image struct {
	Pool Pool
	// Layers has the contents of each layer, lowest first. The claim has found them all.
	Layers [][]Content
	// Visible has those that files still have once all the layers are applied.
	Visible map[Content]bool
	// OwnLayersOnly keeps from its machines any pack with a place for a file that none of its layers has.
	OwnLayersOnly bool
}

// Layout says where the contents of an image are.
type Layout struct {
	// Description is that of its root.
	Description Description

	claim *Claim
	owner string
	// packs begins with the devices.
	packs   []*pack
	devices int
	places  map[Content]place
}

// Plan gives each content of an image a place, in a pack of its pool that has it or else in a
// new one. Other claims can use the new packs at once, so that images which are pulled together share them.
func (c *Claim) Plan(image Image) *Layout {
	c.store.mu.Lock()
	defer c.store.mu.Unlock()
	p := planner{Image: image, store: c.store, all: make(map[Content]bool, len(image.Visible))}
	p.Layout = &Layout{claim: c, owner: image.Pool.Owner, places: make(map[Content]place, len(image.Visible))}
	p.dropRepeats()
	p.shareVisible()
	p.packVisible()
	p.devices = len(p.packs)
	p.shareHidden()
	p.packHidden()
	p.Description = p.describe()
	return p.Layout
}

// Extent returns where a visible content is.
func (l *Layout) Extent(content Content) erofs.Extent {
	p := l.places[content]
	return erofs.Extent{Device: slices.Index(l.packs, p.pack), Block: uint32(p.offset() / blockBytes)}
}

// planner makes a layout, under the store's lock.
type planner struct {
	Image
	*Layout
	store *Store
	all   map[Content]bool
}

// dropRepeats leaves each content only in the lowest layer that has it.
func (p *planner) dropRepeats() {
	layers := make([][]Content, len(p.Layers))
	for i, layer := range p.Layers {
		for _, content := range layer {
			if !p.all[content] {
				p.all[content] = true
				layers[i] = append(layers[i], content)
			}
		}
	}
	p.Layers = layers
}

func (p *planner) isPlaced(content Content) bool { return p.places[content].pack != nil }

// use puts a pack in the layout, and gives the contents of those of its entries their places, unless they have some.
func (p *planner) use(pack *pack, entries []int) {
	if !slices.Contains(p.packs, pack) {
		p.packs = append(p.packs, pack)
		p.claim.holdPack(pack)
	}
	for _, entry := range entries {
		at := place{pack, entry}
		if !p.isPlaced(at.content()) {
			p.claim.hold(at)
			p.places[at.content()] = at
		}
	}
}

// offers returns, for each pack that suits, its entries for the image's visible or hidden contents.
func (p *planner) offers(visible bool, suits func(place) bool) map[*pack][]int {
	offers := map[*pack][]int{}
	for content := range p.all {
		if p.Visible[content] != visible {
			continue
		}
		for at := range p.store.placesOf(content) {
			if suits(at) {
				offers[at.pack] = append(offers[at.pack], at.entry)
			}
		}
	}
	return offers
}

// takeBest uses up to that many packs, each time the one that saves the most, among those that are worth it.
func (p *planner) takeBest(offers map[*pack][]int, most int, isWorth func(pack *pack, saved int64) bool) {
	for range most {
		saves := map[*pack]int64{}
		for pack, entries := range offers {
			var saved int64
			for _, entry := range entries {
				if pack.refs[entry] > 0 && !p.isPlaced(pack.contents[entry]) {
					saved += pack.contents[entry].space()
				}
			}
			if saved > 0 && isWorth(pack, saved) {
				saves[pack] = saved
			} else {
				delete(offers, pack)
			}
		}
		if len(saves) == 0 {
			return
		}
		best := slices.MaxFunc(slices.Collect(maps.Keys(saves)), func(a, b *pack) int {
			return cmp.Or(cmp.Compare(saves[a], saves[b]), cmp.Compare(b.bytes, a.bytes), cmp.Compare(a.id, b.id))
		})
		p.use(best, offers[best])
	}
}

func (p *planner) shareVisible() {
	key := p.Pool.key()
	offers := p.offers(true, func(at place) bool { return at.pool == key })
	if p.OwnLayersOnly {
		isForeign := func(content Content) bool { return !p.all[content] }
		maps.DeleteFunc(offers, func(pack *pack, _ []int) bool { return slices.ContainsFunc(pack.contents, isForeign) })
	}
	p.takeBest(offers, maxShared, func(pack *pack, saved int64) bool { return saved >= max(minShared, pack.bytes/minShare) })
}

// packVisible gives each of the largest layers a pack, which is the same on every node that gets that layer first.
func (p *planner) packVisible() {
	type group struct {
		contents []Content
		bytes    int64
	}
	var groups []group
	for _, layer := range p.Layers {
		if contents, bytes := p.toPack(layer); bytes > 0 {
			groups = append(groups, group{contents, bytes})
		}
	}
	slices.SortStableFunc(groups, func(a, b group) int { return cmp.Compare(b.bytes, a.bytes) })
	room := min(maxNew, wire.MaxPacks-len(p.packs))
	var rest []Content
	for i, g := range groups {
		if i < room-1 && g.bytes >= minOwnPack {
			p.addPack(p.Pool.key(), g.contents, true)
		} else {
			rest = append(rest, g.contents...)
		}
	}
	// Every root has a pack, even if that is empty.
	if len(rest) > 0 || len(p.packs) == 0 {
		p.addPack(p.Pool.key(), rest, true)
	}
}

// toPack returns what a layer's new pack has places for, and the size of those that the image fills.
// If the layer's hidden contents are small they get places too, for the relatives in which they are visible.
func (p *planner) toPack(layer []Content) (_ []Content, visibleBytes int64) {
	contents := slices.DeleteFunc(slices.Clone(layer), p.isPlaced)
	var hiddenBytes int64
	for _, content := range contents {
		if p.Visible[content] {
			visibleBytes += content.space()
		} else {
			hiddenBytes += content.space()
		}
	}
	if hiddenBytes > visibleBytes/4 {
		contents = slices.DeleteFunc(contents, func(content Content) bool { return !p.Visible[content] })
	}
	return contents, visibleBytes
}

// addPack uses the visible or the hidden contents of the pack with that index, which the store may know already.
func (p *planner) addPack(pool poolKey, contents []Content, visible bool) {
	pack := p.store.packOf(idOf(encodeIndex(pool, contents)))
	p.store.index(pack, pool, contents)
	var entries []int
	for entry, content := range contents {
		if p.Visible[content] == visible {
			entries = append(entries, entry)
		}
	}
	p.use(pack, entries)
}

// shareHidden keeps hidden contents only in packs that no machine gets. In any other they would outlast the images that show them.
func (p *planner) shareHidden() {
	key := p.Pool.hiddenKey()
	offers := p.offers(false, func(at place) bool { return at.pool == key })
	// A use of a pack keeps its whole index.
	p.takeBest(offers, maxForHidden, func(pack *pack, saved int64) bool { return saved >= int64(len(pack.contents))*blockBytes/minShare })
}

func (p *planner) packHidden() {
	contents := slices.DeleteFunc(slices.Concat(p.Layers...), p.isPlaced)
	if len(contents) > 0 {
		p.addPack(p.Pool.hiddenKey(), contents, false)
	}
}
