package sim

import (
	"context"
	"io"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
)

// A volume's model is the register of the sandbox that writes it, which outlives that.
const (
	volumeDir = "/volume"
	inVolume  = "/kept"
)

func attaching(volume string, readOnly bool) []warren.VolumeMount {
	return []warren.VolumeMount{{Volume: volume, MountPath: volumeDir, ReadOnly: readOnly}}
}

// withNewVolume returns a spec that writes one.
func (h *host) withNewVolume(spec client.SandboxSpec) (client.SandboxSpec, error) {
	name := "volume-" + h.sim.model.newValue()
	spec.Volumes = attaching(name, false)
	return spec, h.send("make "+name, func(ctx context.Context) error {
		_, err := h.api.CreateVolume(ctx, client.VolumeSpec{Name: name, SizeBytes: 1})
		return err
	})
}

func (h *host) fileOf(ctx context.Context, volume string) (string, error) {
	file, err := h.api.DownloadFromVolume(ctx, volume, inVolume)
	return textOf(inVolume, file, err)
}

// put writes by the volume's own API, and get reads by that.
func (h *host) put(sb *sandbox) error {
	return h.writeBy("put", sb, onVolume, func(ctx context.Context, value io.Reader) error {
		return h.api.UploadToVolume(ctx, sb.volume, inVolume, value, client.VolumeFileOptions{})
	})
}

func (h *host) get(sb *sandbox) error {
	return h.readBy("get", sb, onVolume, func(ctx context.Context) (string, error) { return h.fileOf(ctx, sb.volume) })
}

// readClone reads a new clone, which the end of the run deletes.
func (h *host) readClone(sb *sandbox) error {
	spec := client.VolumeSpec{Name: "clone-" + h.sim.model.newValue()}
	return h.readBy("clone", sb, onVolume, func(ctx context.Context) (string, error) {
		if _, err := h.api.CloneVolume(ctx, sb.volume, spec); err != nil {
			return "", err
		}
		return h.fileOf(ctx, spec.Name)
	})
}

// readThroughReader reads in a new sandbox, which it leaves as a stray.
func (h *host) readThroughReader(sb *sandbox) error {
	m := &h.sim.model
	m.locked(func() { m.mayHaveStrays = true })
	return h.readBy("attach", sb, onVolume, func(ctx context.Context) (string, error) {
		reader, err := h.api.CreateSandbox(ctx, client.SandboxSpec{Volumes: attaching(sb.volume, true)})
		if err != nil {
			return "", err
		}
		return download(ctx, h.api, reader.ID, onVolume)
	})
}

func (s *simulation) anyVolumeOperation(r chooser, sb *sandbox) error {
	via := pick(r, s.hosts)
	return pick(r, []func(*sandbox) error{via.put, via.put, via.get, via.get, via.readClone, via.readThroughReader})(sb)
}

// deleteVolumes first checks that each has all that its writer, which is gone, had written.
func (s *simulation) deleteVolumes() {
	h := s.hosts[0]
	var writers []*sandbox
	s.model.locked(func() { writers = s.model.order })
	for _, sb := range writers {
		if sb.volume != "" && !sb.isFork {
			s.must(h.get(sb))
		}
	}
	volumes, err := h.current.Volumes(s.t.Context(), client.Filter{})
	s.must(err)
	for _, v := range volumes {
		s.must(h.send("delete "+v.Name, func(ctx context.Context) error { return h.api.DeleteVolume(ctx, v.ID) }))
	}
}
