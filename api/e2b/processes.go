package e2b

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math"
	"slices"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/api/e2b/internal/envd"
	"github.com/warren-sandbox/warren/guest/client"
	"github.com/warren-sandbox/warren/guest/wire"
)

// shell is what the SDKs run every command and terminal with.
const shell = "/bin/bash"

func (s *Server) processRoutes() map[string]guestHandler {
	const service = "POST /process.Process/"
	return map[string]guestHandler{
		service + "Start":       streaming(s.Closing, start),
		service + "Connect":     streaming(s.Closing, attach),
		service + "List":        unary(listProcesses),
		service + "SendInput":   unary(sendInput),
		service + "StreamInput": rpc(connect.NewClientStreamHandlerSimple("/warren.envd/StreamInput", streamInput, rpcOptions)),
		service + "CloseStdin":  unary(closeStdin),
		service + "Update":      unary(resize),
		service + "SendSignal":  unary(sendSignal),
	}
}

// execOf leaves the SDKs' shell to the agent, which finds another in an image that lacks it, and keeps the PATH from its profile.
func execOf(req *envd.Start, run warren.RunConfig) (wire.Exec, error) {
	program, size := req.GetProcess(), req.GetPty().GetSize()
	e := wire.Exec{
		Run: run.With(warren.RunConfig{EnvVars: program.GetEnvs()}), Login: true, Dir: program.GetCwd(), Raw: true,
		Tag: req.GetTag(), Note: noteOf(program), CloseStdin: !valueOr(req.Stdin, true), PTY: req.GetPty() != nil,
		Cols: uint16(min(size.GetCols(), math.MaxUint16)), Rows: uint16(min(size.GetRows(), math.MaxUint16)),
	}
	argv := append([]string{program.GetCmd()}, program.GetArgs()...)
	switch {
	case argv[0] == "":
		return e, warren.Invalidf("process.cmd", "process.cmd is missing")
	case len(argv) == 4 && slices.Equal(argv[:3], []string{shell, "-l", "-c"}) && argv[3] != "":
		e.Command = argv[3]
	case e.PTY && slices.Equal(argv, []string{shell, "-i", "-l"}):
	default:
		e.Argv = argv
	}
	return e, nil
}

// noteOf returns what a list shows of a program. One that is too long loses its variables, and then the end of its arguments.
func noteOf(program *envd.Program) string {
	shortened := &envd.Program{Cmd: fmt.Sprintf("%.200s", program.GetCmd())}
	for _, arg := range program.GetArgs()[:min(len(program.GetArgs()), 4)] {
		shortened.Args = append(shortened.Args, fmt.Sprintf("%.250s", arg))
	}
	var note []byte
	for _, p := range []*envd.Program{program, {Cmd: program.GetCmd(), Args: program.GetArgs(), Cwd: new(program.GetCwd())}, shortened} {
		// It was read from JSON, or checked as it was decoded.
		note, _ = protojson.Marshal(p)
		if len(note) <= wire.MaxNote {
			break
		}
	}
	return string(note)
}

func start(ctx context.Context, c call, req *envd.Start, out *connect.ServerStream[envd.Progress]) error {
	e, err := execOf(req, c.Run)
	if err != nil {
		return err
	}
	// The call's deadline is also the process's, even if the client leaves.
	if deadline, ok := ctx.Deadline(); ok {
		e.Timeout = max(time.Until(deadline), time.Millisecond)
	}
	cmd, err := c.Guest.Exec(ctx, e)
	if err != nil {
		return err
	}
	return follow(ctx, cmd, out)
}

func attach(ctx context.Context, c call, req *envd.Selection, out *connect.ServerStream[envd.Progress]) error {
	running, err := selectorOf(req.GetProcess())
	if err != nil {
		return err
	}
	cmd, err := c.Guest.Follow(ctx, running)
	if err != nil {
		return err
	}
	return follow(ctx, cmd, out)
}

func follow(ctx context.Context, cmd *client.Command, out *connect.ServerStream[envd.Progress]) error {
	defer cmd.Close()
	began := &envd.Event{Kind: &envd.Event_Start{Start: &envd.Event_Began{Pid: uint32(cmd.PID)}}}
	if err := out.Send(&envd.Progress{Event: began}); err != nil {
		return err
	}
	keepalive := &envd.Event{Kind: &envd.Event_Keepalive{Keepalive: &envd.Nothing{}}}
	return relay(ctx, out, &envd.Progress{Event: keepalive}, func() (*envd.Progress, error) {
		event, err := cmd.Next()
		return &envd.Progress{Event: eventOf(event, cmd.PTY)}, err
	})
}

func eventOf(e client.Event, pty bool) *envd.Event {
	output := &envd.Event_Output{}
	switch {
	case e.Kind == client.Exit:
		return &envd.Event{Kind: &envd.Event_End{End: endOf(e)}}
	case pty:
		output.Stream = &envd.Event_Output_Pty{Pty: e.Data}
	case e.Kind == client.Stdout:
		output.Stream = &envd.Event_Output_Stdout{Stdout: e.Data}
	default:
		output.Stream = &envd.Event_Output_Stderr{Stderr: e.Data}
	}
	return &envd.Event{Kind: &envd.Event_Data{Data: output}}
}

func endOf(e client.Event) *envd.Event_Ended {
	end := &envd.Event_Ended{ExitCode: int32(e.ExitCode), Exited: true, Status: fmt.Sprint("exit status ", e.ExitCode)}
	if e.Signal != 0 {
		end.ExitCode, end.Exited, end.Status = -1, false, "signal: "+e.Signal.String()
	}
	if e.ExitCode != 0 {
		end.Error = &end.Status
	}
	return end
}

func listProcesses(ctx context.Context, c call, _ *envd.Nothing) (*envd.Listing, error) {
	commands, err := c.Guest.ListCommands(ctx)
	listing := &envd.Listing{}
	for _, cmd := range commands {
		item := &envd.Listing_Item{Pid: uint32(cmd.PID), Config: &envd.Program{}}
		// A note that the guest has changed leaves the process with no description.
		_ = protojson.Unmarshal([]byte(cmd.Note), item.GetConfig())
		if cmd.Tag != "" {
			item.Tag = &cmd.Tag
		}
		listing.Processes = append(listing.Processes, item)
	}
	return listing, err
}

func selectorOf(s *envd.Selector) (wire.Selector, error) {
	running := wire.Selector{PID: int(s.GetPid()), Tag: s.GetTag()}
	if running == (wire.Selector{}) {
		return running, warren.Invalidf("process", "process needs a pid or a tag")
	}
	return running, nil
}

func feed(ctx context.Context, c call, process *envd.Selector, input *envd.Input) error {
	running, err := selectorOf(process)
	if err != nil {
		return err
	}
	// Only one of the two is set.
	return c.Guest.Feed(ctx, running, io.MultiReader(bytes.NewReader(input.GetStdin()), bytes.NewReader(input.GetPty())))
}

func sendInput(ctx context.Context, c call, req *envd.Feeding) (*envd.Nothing, error) {
	return &envd.Nothing{}, feed(ctx, c, req.GetProcess(), req.GetInput())
}

func streamInput(ctx context.Context, in *connect.ClientStream[envd.FeedingPart]) (*envd.Nothing, error) {
	var process *envd.Selector
	for in.Receive() {
		part := in.Msg()
		if part.GetStart() != nil {
			process = part.GetStart().GetProcess()
		}
		if part.GetData() == nil {
			continue
		}
		if err := feed(ctx, callOf(ctx), process, part.GetData().GetInput()); err != nil {
			return nil, rpcError(ctx, err)
		}
	}
	return &envd.Nothing{}, in.Err()
}

func steer(ctx context.Context, c call, process *envd.Selector, s wire.Steer) (_ *envd.Nothing, err error) {
	s.Running, err = selectorOf(process)
	if err != nil {
		return nil, err
	}
	return &envd.Nothing{}, c.Guest.Steer(ctx, s)
}

func closeStdin(ctx context.Context, c call, req *envd.Selection) (*envd.Nothing, error) {
	return steer(ctx, c, req.GetProcess(), wire.Steer{CloseStdin: true})
}

func resize(ctx context.Context, c call, req *envd.Resize) (*envd.Nothing, error) {
	var s wire.Steer
	if size := req.GetPty().GetSize(); size != nil {
		s.Resize = &wire.Resize{Cols: uint16(min(size.GetCols(), math.MaxUint16)), Rows: uint16(min(size.GetRows(), math.MaxUint16))}
	}
	return steer(ctx, c, req.GetProcess(), s)
}

func sendSignal(ctx context.Context, c call, req *envd.Signalling) (*envd.Nothing, error) {
	signal := req.GetSignal()
	if signal != envd.Signalling_SIGNAL_SIGKILL && signal != envd.Signalling_SIGNAL_SIGTERM {
		return nil, warren.Invalidf("signal", "signal must be SIGNAL_SIGKILL or SIGNAL_SIGTERM")
	}
	return steer(ctx, c, req.GetProcess(), wire.Steer{Signal: int(signal)})
}
