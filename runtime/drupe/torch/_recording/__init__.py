"""Turns one call of a model into a graph, and finds out whether that graph is the whole story.

torch.export takes seconds for each shape, and torch.fx's tracer patches classes that other threads
are using. Watching a real call costs little more than the call.

    plans       decides how often to record a call, and checks the plan that results
    run         makes one call, on copies of the arguments
    recorder    sees each of its operators; `memory` follows its views and writes
    recording   the graph of a finished run
    state       finds and undoes changes to all that the model can `reach`
    ownership   which of those objects are the frozen copy's own
    draws       gives each repeat of a call the same random numbers
"""
