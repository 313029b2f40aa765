package mcp

import (
	"fmt"
	"strings"

	"github.com/warren-sandbox/warren"
)

// maxCallsShown bounds the open calls of each kind that are named.
const maxCallsShown = 8

func showEvaluation(e warren.Evaluation) result {
	var text string
	switch {
	case e.Error != nil:
		text = clip(strings.TrimSpace(fmt.Sprintf("The script failed (%s): %v\n%s", e.Error.Kind, e.Error, e.Error.Stack)), maxError, "")
	case e.Status == warren.EvaluationWaiting:
		text = "The script is waiting, and keeps its place. Don't send it again: get its outcome with wait_for_javascript." +
			section("waiting for a person's approval, which you can't give; tell the user", showCalls(e.Held)) +
			section("waiting for the interpreter's owner to answer, which you can't do", showCalls(e.Pending)) +
			section("still running", showCalls(e.Running))
	default:
		text = clip(string(e.Result), maxStream,
			"To see everything, keep the value in a variable of a named interpreter, and return it in slices.")
	}
	r := say(text + section("console", clip(e.Console, maxStream, "To see everything, log less at a time.")))
	r.IsError = e.Error != nil
	return r
}

func showCalls(calls []warren.ToolCall) string {
	var lines []string
	for _, call := range calls[:min(len(calls), maxCallsShown)] {
		line := fmt.Sprintf("%s %.200s", call.Name, call.Args)
		if len(line) < len(call.Name)+1+len(call.Args) {
			line += "…"
		}
		if call.ApprovalID != "" {
			line = "approval " + call.ApprovalID + ": " + line
		}
		lines = append(lines, line)
	}
	if more := len(calls) - maxCallsShown; more > 0 {
		lines = append(lines, fmt.Sprintf("[and %d more]", more))
	}
	return strings.Join(lines, "\n")
}
