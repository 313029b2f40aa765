package policy

import (
	"regexp/syntax"
	"slices"
	"strings"

	"golang.org/x/net/publicsuffix"
)

// Open reports whether the lists let a sandbox reach a host that a stranger could set up.
func (a Access) Open() bool {
	if a.listed {
		return a.WideEntry() != ""
	}
	return !slices.ContainsFunc(a.deny, func(e entry) bool { return e.pattern == "*" && e.port == 0 })
}

// WideEntry returns an entry of the allow list that may take in a host which a stranger could set up.
func (a Access) WideEntry() string {
	if i := slices.IndexFunc(a.allow, entry.wide); i >= 0 {
		return a.allow[i].text
	}
	return ""
}

// clouds give their customers names under these, most of which are not public suffixes themselves.
var clouds = []string{
	"*.amazonaws.com", "*.amazonaws.com.cn", "*.on.aws", "*.windows.net", "*.azure.com", "*.googleapis.com", "*.googleusercontent.com",
	"*.aliyuncs.com", "*.oraclecloud.com", "*.digitaloceanspaces.com", "*.cloudflarestorage.com",
}

func (e entry) wide() bool {
	switch {
	case e.prefix.IsValid():
		inside := slices.ContainsFunc(closed, func(c closedRange) bool {
			return c.Bits() <= e.prefix.Bits() && c.Contains(e.prefix.Addr())
		})
		return e.prefix.Bits() < 16 && !inside
	case e.regex != nil:
		parsed, err := syntax.Parse(e.text[1:], syntax.Perl)
		if err != nil {
			return true
		}
		endings, whole := endingsOf(parsed.Simplify())
		return !whole && slices.ContainsFunc(endings, wideEnding)
	}
	ending, wild := strings.CutPrefix(e.pattern, "*")
	return wild && wideEnding(ending)
}

// wideEnding reports whether anyone can get a name that ends so.
func wideEnding(ending string) bool {
	_, domain, _ := strings.Cut(strings.ToLower(ending), ".")
	under := "anyone." + domain
	owned, err := publicsuffix.EffectiveTLDPlusOne(under)
	return err != nil || owned == under || Covers(clouds, under)
}

// endingsOf returns texts with one of which every match ends. whole says that they are all the matches.
func endingsOf(re *syntax.Regexp) (endings []string, whole bool) {
	const most = 256
	switch re.Op {
	case syntax.OpLiteral:
		return []string{string(re.Rune)}, true
	case syntax.OpEmptyMatch, syntax.OpBeginText, syntax.OpEndText:
		return []string{""}, true
	case syntax.OpCapture:
		return endingsOf(re.Sub[0])
	case syntax.OpQuest, syntax.OpAlternate:
		whole = true
		if re.Op == syntax.OpQuest {
			endings = []string{""}
		}
		for _, sub := range re.Sub {
			more, all := endingsOf(sub)
			endings = append(endings, more...)
			whole = whole && all
		}
		return endings, whole
	case syntax.OpConcat:
		endings = []string{""}
		for _, sub := range slices.Backward(re.Sub) {
			heads, all := endingsOf(sub)
			if len(heads)*len(endings) > most {
				return endings, false
			}
			var longer []string
			for _, head := range heads {
				for _, ending := range endings {
					longer = append(longer, head+ending)
				}
			}
			endings = longer
			if !all {
				return endings, false
			}
		}
		return endings, true
	}
	return []string{""}, false
}
