// Graphs. A node keeps the arguments that it was given, and a launch keeps the nodes as they were then.

#include "stand_in.h"

struct CUgraphExec_st : Object {
    CUgraph source;
    std::deque<CUgraphNode_st> nodes;
};

namespace {

// Of the nodes that are ready the newest runs first, so that a missing edge shows.
Work graph_work(const std::deque<CUgraphNode_st>& nodes) {
    return [nodes] {
        std::vector<bool> done(nodes.size());
        const std::function<void(size_t)> run = [&](size_t place) {
            if (done[place]) return;
            done[place] = true;
            for (const size_t before : nodes[place].after) run(before);
            nodes[place].work();
        };
        for (size_t place = nodes.size(); place-- > 0;) run(place);
    };
}

CUgraphNode add_node(CUgraph graph, const CUgraphNode* dependencies, size_t count, Work work, size_t children) {
    CUgraphNode_st node{work, {}, children, live(graph, "the graph")->nodes.size(), graph};
    for (size_t i = 0; i < count; i++) {
        require(dependencies[i] && dependencies[i]->graph == graph, CUDA_ERROR_INVALID_VALUE, "a dependency is another graph's");
        node.after.push_back(dependencies[i]->place);
    }
    return &graph->nodes.emplace_back(node);
}

void set_node(CUgraphExec executable, CUgraphNode node, Work work, size_t children) {
    require(node->graph == live(executable, "the executable graph")->source && node->graph->alive, CUDA_ERROR_INVALID_VALUE,
            "the node's graph was destroyed, or is not the one that was instantiated");
    require((node->children == 0) == (children == 0), CUDA_ERROR_INVALID_VALUE, "the node is of another kind");
    require(node->children == children, CUDA_ERROR_INVALID_VALUE, "");
    executable->nodes.at(node->place).work = work;
}

Work child_work(CUgraph child) {
    require(!live(child, "the child graph")->allocates, CUDA_ERROR_NOT_SUPPORTED, "a child graph may not allocate");
    return graph_work(child->nodes);
}

}

CUresult cuGraphCreate(CUgraph* graph, unsigned flags) {
    return api(__func__, Needs::Context, [&] {
        require(flags == 0, CUDA_ERROR_INVALID_VALUE, "the flags must be 0");
        *graph = new CUgraph_st;
    });
}

CUresult cuGraphDestroy(CUgraph graph) {
    return api(__func__, Needs::Context, [&] {
        live(graph, "the graph")->destroy();
        for (auto& node : graph->nodes) node.work = nullptr;
    });
}

CUresult cuGraphAddKernelNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* dependencies, size_t count,
                              const CUDA_KERNEL_NODE_PARAMS* launch) {
    return api(__func__, Needs::Context, [&] { *node = add_node(graph, dependencies, count, kernel_work(*launch), 0); });
}

CUresult cuGraphAddChildGraphNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* dependencies, size_t count,
                                  CUgraph child) {
    return api(__func__, Needs::Context, [&] {
        const Work work = child_work(child);
        *node = add_node(graph, dependencies, count, work, child->nodes.size());
    });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long) {
    return api(__func__, Needs::Context, [&] {
        live(graph, "the graph");
        *executable = new CUgraphExec_st{{}, graph, graph->nodes};
    });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
    return api(__func__, Needs::Context, [&] {
        live(executable, "the executable graph")->destroy();
        executable->nodes.clear();
    });
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec executable, CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS* launch) {
    return api(__func__, Needs::Context, [&] { set_node(executable, node, kernel_work(*launch), 0); });
}

CUresult cuGraphExecChildGraphNodeSetParams(CUgraphExec executable, CUgraphNode node, CUgraph child) {
    return api(__func__, Needs::Context, [&] {
        const Work work = child_work(child);
        set_node(executable, node, work, child->nodes.size());
    });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    return api(__func__, Needs::Context, [&] { enqueue(stream, graph_work(live(executable, "the executable graph")->nodes)); });
}
