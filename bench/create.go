package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/warren-sandbox/warren/client"
)

const (
	minSpeedUp     = 5
	createsInRound = 3
)

// measureCreate times creates and cold boots in turn, so that both meet the same load.
func measureCreate(ctx context.Context, c *client.Client, rounds int) error {
	times := map[bool][]time.Duration{}
	for i := range rounds * (createsInRound + 1) {
		cold := i%(createsInRound+1) == createsInRound
		took, err := firstCommand(ctx, c, cold)
		if err != nil {
			return err
		}
		times[cold] = append(times[cold], took)
	}
	create, boot := summarize("create to first command", times[false]), summarize("cold boot to first command", times[true])
	speedUp := float64(boot) / float64(create)
	return verdict(speedUp >= minSpeedUp, "a create is %.1f times as fast as a cold boot; the target is %d", speedUp, minSpeedUp)
}

// firstCommand times a default sandbox from the request for it to a shell command's output.
func firstCommand(ctx context.Context, c *client.Client, cold bool) (time.Duration, error) {
	began := time.Now()
	sb, err := c.CreateSandbox(ctx, client.SandboxSpec{ColdBoot: cold})
	if err != nil {
		return 0, err
	}
	result, err := c.Run(ctx, sb.ID, client.Command{Line: "echo ready"})
	took := time.Since(began)
	if err == nil && result.Stdout != "ready\n" {
		err = fmt.Errorf("the first command gave %+v", result)
	}
	return took, errors.Join(err, c.DeleteSandbox(ctx, sb.ID))
}

func summarize(what string, times []time.Duration) time.Duration {
	middle := median(times)
	fmt.Printf("%-27s median %6d ms, from %d to %d, of %d\n", what, middle.Milliseconds(), times[0].Milliseconds(), times[len(times)-1].Milliseconds(), len(times))
	return middle
}

// median sorts the values.
func median[T ~int64 | ~float64](values []T) T {
	slices.Sort(values)
	return (values[len(values)/2] + values[(len(values)-1)/2]) / 2
}
