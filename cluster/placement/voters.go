package placement

import "slices"

const maxVoters = 5

// ConfigChange is one step towards the right voters.
type ConfigChange struct {
	Node string
	// Member is false for a node that is to be sent the log no more.
	Member, Voter bool
	// Lead says that it has a vote already, and is to become the leader.
	Lead bool
}

// NextConfigChange returns the next change to Raft's servers, if any is due. The voters are an odd number, up to
// five, since an even one survives no more losses than one fewer. Only a node that is up
// gets a vote, and one that is lost or draining gives its vote to another that is.
func NextConfigChange(nodes []Candidate, servers map[string]bool, leader string) (ConfigChange, bool) {
	var voters, spare, failing []string
	members, successor := 0, ""
	for _, c := range nodes {
		votes, listed := servers[c.Name]
		switch member := !c.Removed && c.Key != ""; {
		case !member && listed && c.Name != leader:
			return ConfigChange{Node: c.Name}, true
		case !member:
			continue
		case !listed:
			return ConfigChange{Node: c.Name, Member: true}, true
		case votes && c.Lost:
			failing = slices.Insert(failing, 0, c.Name)
		case votes && c.Draining:
			failing = append(failing, c.Name)
		case votes && !c.Up():
			voters = slices.Insert(voters, 0, c.Name)
		case votes:
			voters, successor = append(voters, c.Name), c.Name
		case c.Up() && !c.Draining:
			spare = append(spare, c.Name)
		}
		members++
	}
	wanted, have := min(members-(members+1)%2, maxVoters), len(voters)+len(failing)
	switch leaving := slices.DeleteFunc(slices.Concat(failing, voters), func(name string) bool { return name == leader }); {
	case slices.Contains(failing, leader) && successor != "":
		return ConfigChange{Node: successor, Member: true, Voter: true, Lead: true}, true
	case (have > wanted || have%2 == 0 && len(spare) == 0) && len(leaving) > 0:
		return ConfigChange{Node: leaving[0], Member: true}, true
	case len(spare) == 0, len(voters) >= wanted, have > wanted:
		return ConfigChange{}, false
	case have%2 == 1 && have < wanted && len(spare) < 2 && len(failing) == 0:
		// One more would only add a way to lose the quorum.
		return ConfigChange{}, false
	}
	return ConfigChange{Node: spare[0], Member: true, Voter: true}, true
}
