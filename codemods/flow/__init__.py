"""Interprets one function abstractly, to see which graphs autograd would build, save, overwrite and free.

`interpreter.flow_of` returns a `Flow`, which `flow_facts` declares. The work is done by plain functions over one
`FlowState`. Each line below imports only from the lines under it:

    interpreter                                    statements, branches and loops
    evaluation                                     expressions and assignment targets
    call_dispatch                                  what a call calls
    callees                                        the effects of a layer or of another function
    tensor_ops                                     torch's operations
    containers                                     lists, tuples and dicts
    overwrites, stored_graphs, training_events     the faults that are looked for
    flow_state, flow_facts, abstract_values, graph_nodes
"""
