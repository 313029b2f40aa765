package sandbox

import (
	"reflect"
	"slices"
)

// states is a set of them.
type states = []State

var (
	ready   = states{StateRunning, StateStalled}
	wanted  = states{StateStarting, StateUnpausing, StateRunning, StateStalled}
	atRest  = states{StateStopped, StatePaused, StateFailed, StateResumeFailed}
	resting = slices.Concat(atRest, states{StatePausing})
	live    = slices.Concat(wanted, resting)
	all     = slices.Concat(live, states{StateDeleting})
	// inPlace is for an event that never changes the state.
	inPlace states
)

// row says that an event can take a sandbox from each of some states to any of some others. It may also leave it where it is.
type row struct {
	event    Event
	from, to states
}

// table has every move that a sandbox can make. In a state that it doesn't give for an event, the event does nothing, or is refused.
var table = []row{
	// Requests.
	{Start{}, atRest, states{StateStarting}},
	{Start{}, states{StatePausing}, states{StateUnpausing, StateStarting}},
	{Wake{}, atRest, states{StateStarting}},
	{Wake{}, states{StatePausing}, states{StateUnpausing}},
	{Stop{}, states{StateStarting}, states{StateStopped, StatePaused}},
	{Stop{}, states{StateRunning, StateStalled, StateUnpausing}, states{StateStopped, StatePausing}},
	{Stop{}, states{StatePausing, StatePaused, StateFailed, StateStopped}, states{StateStopped}},
	{Stop{}, states{StateResumeFailed}, states{StateStopped, StatePaused}},
	{Pause{}, ready, states{StatePausing}},
	{Pause{}, states{StatePausing, StatePaused}, inPlace},
	{Pause{}, states{StateResumeFailed}, states{StatePaused}},
	{Suspend{}, ready, states{StatePausing}},
	{Restore{}, live, states{StateStarting}},
	{Delete{}, live, states{StateDeleting}},
	{Orders{}, ready, states{StateStopped, StatePausing}},
	{Orders{}, all, inPlace},
	{Update{}, all, inPlace},
	{CutNetwork{}, all, inPlace},
	{SetAccess{}, all, inPlace},
	{SetTimeout{}, live, inPlace},

	// The owner's reports.
	{Started{}, states{StateStarting, StateUnpausing}, states{StateRunning}},
	{StartFailed{}, states{StateStarting}, states{StateFailed, StateResumeFailed}},
	{ResumeRefused{}, resting, inPlace},
	{ThawFailed{}, live, states{StateFailed, StateResumeFailed}},
	{MachineEnded{}, wanted, states{StateStopped, StatePaused}},
	{WentIdle{}, states{StateRunning}, states{StatePausing}},
	{MemorySaved{}, states{StatePausing}, states{StatePaused}},
	{PauseFailed{}, states{StatePausing}, states{StateRunning}},
	{PauseInterrupted{}, states{StatePausing}, states{StateStopped}},
	{PauseInterrupted{}, states{StateUnpausing}, states{StateStopped, StateStarting}},
	{MachineStalled{}, ready, states{StateStalled}},
	{StallEnded{}, states{StateStalled}, states{StateRunning}},
	{Expired{}, atRest, states{StateDeleting}},
	{TimedOut{}, ready, states{StatePausing, StateStopped, StateDeleting}},
	{TimedOut{}, atRest, states{StateDeleting}},
	{Warned{}, all, inPlace},
	{FoundAfterBackup{}, states{StatePaused}, states{StateStopped}},
	{FoundAfterBackup{}, states{StateResumeFailed}, states{StateFailed}},
	{FoundAfterBackup{}, all, inPlace},

	// Volumes and mounts.
	{VolumesSaved{}, slices.Concat(atRest, states{StateStarting, StateDeleting}), inPlace},
	{WroteBack{}, slices.Concat(resting, states{StateStarting, StateDeleting}), inPlace},
	{MountFailed{}, ready, states{StateFailed}},
	{Abandon{}, states{StateDeleting}, inPlace},

	// Replicas.
	{Replicated{}, live, inPlace},
	{ReplicasStale{}, states{StateStarting}, inPlace},
	{HoldersChanged{}, all, inPlace},
	{FilesMissing{}, states{StateStarting}, inPlace},
	{Fetched{}, all, inPlace},

	// Changes of owner.
	{BeginMigration{}, ready, states{StatePausing}},
	{BeginMigration{}, states{StatePausing, StatePaused}, inPlace},
	{AbortMigration{}, atRest, states{StateStarting}},
	{AbortMigration{}, states{StatePausing}, states{StateUnpausing}},
	{HandOver{}, atRest, states{StateStarting}},
	{HandOver{}, states{StateStarting}, states{StatePaused, StateStopped}},
	{FailOver{}, wanted, states{StateStarting}},
	{FailOver{}, states{StatePausing, StatePaused, StateStopped}, states{StatePaused, StateStopped, StateStarting}},
	{FailOver{}, states{StateFailed, StateResumeFailed}, states{StateFailed, StateResumeFailed, StateStarting}},
	{FailOver{}, states{StateDeleting}, inPlace},
}

// moves is the table by the type of the event, and then by the state that it comes in.
var moves = func() map[reflect.Type]map[State]states {
	index := map[reflect.Type]map[State]states{}
	for _, r := range table {
		kind := reflect.TypeOf(r.event)
		if index[kind] == nil {
			index[kind] = map[State]states{}
		}
		for _, from := range r.from {
			index[kind][from] = append(index[kind][from], r.to...)
		}
	}
	return index
}()
