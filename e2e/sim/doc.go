// Package sim tests a cluster of three whole nodes in one process. It needs no root, no assets and no network.
//
// Each node is the real [server.Run], on a real data directory, and is driven through its HTTP API. Its machines are
// those of package machinetest, its network is package memnet, and its clock is that of package synctest, so a wait
// costs nothing. A run mixes operations with faults, and a model checks that:
//
//   - no acknowledged write is lost, other than with a machine that was killed, or back to a reported checkpoint;
//   - a machine never answers for a sandbox once a later one has, and saved memory is resumed only once;
//   - every sandbox settles once the faults stop, with one machine if it is ready and otherwise none;
//   - no machine, file or capacity is left once all is deleted.
//
// A seed fixes the choices of a run, but not the order in which goroutines run, so a failure may take several tries
// to repeat. WARREN_TEST_SEED sets the first seed, and WARREN_TEST_SIM_OPERATIONS the number of faulted operations.
//
// Guests have no network, so egress is not covered. A crash loses none of what a node wrote and didn't sync.
//
// A goroutine that waits for a [sync.Mutex] keeps the clock from advancing. So a run hangs if a node holds a mutex,
// which another goroutine wants, while it waits for the network or for time. Package turn has a lock for those places.
package sim
